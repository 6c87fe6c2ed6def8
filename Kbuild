# SPDX-License-Identifier: GPL-2.0

obj-m := amd_uncore_rs.o
amd_uncore_rs-y := rust/amd_uncore.o rust/helpers/helpers.o

# Only Rust calls the shims, so they have no prototypes.
CFLAGS_rust/helpers/helpers.o := -Wno-missing-prototypes -Wno-missing-declarations

# bindgen parses as clang, so it gets just the flags that bear on declarations.
# layout.c proves that it saw the same structures as the C compiler.
bindgen_c_flags = -Wp,-MMD,$(depfile) $(NOSTDINC_FLAGS) $(LINUXINCLUDE) \
	-include $(srctree)/include/linux/compiler_types.h \
	$(filter -D% -std=% -fms-% -funsigned-char -fshort-wchar -mfentry,$(c_flags)) \
	--target=x86_64-linux-gnu -w -fno-builtin -D__BINDGEN__

quiet_cmd_bindgen = BINDGEN $@
      cmd_bindgen = $(BINDGEN) $< -o $@ \
	$(shell grep -v '^$(pound)' $(src)/rust/bindings/parameters) -- $(bindgen_c_flags)

$(obj)/rust/bindings/generated.rs: $(src)/rust/helpers/helpers.c \
		$(src)/rust/bindings/parameters FORCE
	$(call if_changed_dep,bindgen)

quiet_cmd_layout = LAYOUT  $@
      cmd_layout = sed -n 's/^[[:space:]]*\.ascii "->\(.*\)".*/static_assert!(\1);/p' $< >$@

$(obj)/rust/bindings/layout.rs: $(obj)/rust/bindings/layout.s FORCE
	$(call if_changed,layout)

generated := $(addprefix rust/bindings/,generated.rs layout.rs)
targets += $(generated) rust/bindings/layout.s

$(obj)/rust/amd_uncore.o: $(addprefix $(obj)/,$(generated))
export UNCORE_GENERATED := $(abspath $(obj))/rust/bindings
