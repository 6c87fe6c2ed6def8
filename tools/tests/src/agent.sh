# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The guest's end of the harness. A request is shell text ending in a NUL; the
# reply is a line with its status and the length of its output, then the output.

export AGENT=$$
while IFS= read -r -d '' text; do
	bash -e -o pipefail -c "$text" </dev/null >/run/output 2>&1
	status=$?
	# A background job may still be writing, so reply with a copy.
	cp /run/output /run/reply
	rm /run/output
	echo "$status $(stat -c %s /run/reply)"
	cat /run/reply
done
