// SPDX-License-Identifier: GPL-2.0
/*
 * Rust cannot export a symbol to other modules yet, so Kbuild lists the public
 * ones in exports.h. Only their names matter here, not their types.
 */

#include <linux/export.h>

#define EXPORT_RUST(symbol) extern char symbol[]; EXPORT_SYMBOL_GPL(symbol)

#include "exports.h"
