# SPDX-License-Identifier: GPL-2.0

apiVersion: v2
name: uncore
description: Prometheus exporter for the memory bandwidth of AMD nodes, and of their pods
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
