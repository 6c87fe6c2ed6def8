// SPDX-License-Identifier: GPL-2.0

//! What the path of a cgroup says about its owner.
//!
//! Any owner can have cgroups of its own below it, and can itself be in a container. The parts of a
//! path are therefore matched one by one, and the outermost owner of each kind counts.

use super::Owner;

pub(super) const PROXMOX: &str = "Proxmox";
const LIBVIRT: &str = "libvirt";
const LXC: &str = "LXC";

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Undoes systemd's escapes, such as `\x2d` for a dash that is no separator.
fn unescape(text: &str) -> String {
    let mut parts = text.split(r"\x");
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        let digits = part.get(..2).filter(|digits| !digits.starts_with('+'));
        match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => {
                bytes.push(byte);
                bytes.extend(part[2..].bytes());
            }
            None => bytes.extend(format!(r"\x{part}").bytes()),
        }
    }
    String::from_utf8(bytes).unwrap_or_else(|_| text.into())
}

/// Returns the id of the container whose directory is `part`, and what precedes the id there.
fn container_id(part: &str) -> Option<(&str, &str)> {
    let part = part.strip_suffix(".scope").unwrap_or(part);
    let (prefix, id) = part.rsplit_once(['-', ':']).unwrap_or(("", part));
    let is_id = id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    // conmon only watches the container.
    (is_id && !prefix.ends_with("conmon")).then_some((id, prefix))
}

/// Returns the id of the pod whose directory is `part`, below the directories `above`.
fn pod_uid(above: &[&str], part: &str) -> Option<String> {
    // A runtime that does not use systemd takes SLICE:RUNTIME:ID for the name of one directory.
    let slice = part.split(':').next()?.strip_suffix(".slice");
    let uid = match slice {
        Some(slice) if slice.contains("kubepods") => slice.rsplit_once("-pod")?.1,
        None if above.iter().any(|part| part.contains("kubepods")) => part.strip_prefix("pod")?,
        _ => return None,
    };
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    (!uid.is_empty() && uid.bytes().all(is_plain)).then(|| uid.replace('_', "-"))
}

/// Returns the label that names the Slurm job whose directory is `part`, with its value.
fn job<'a>(above: &[&str], part: &'a str) -> Option<(&'static str, &'a str)> {
    if !above.last()?.ends_with("slurmstepd.scope") {
        return None;
    }
    if let Some(number) = part.strip_prefix("job_") {
        return is_number(number).then_some((Owner::JOB, number));
    }
    let digits = part.strip_prefix('s')?;
    let is_digit = |byte: u8| byte.is_ascii_digit() || byte.is_ascii_uppercase();
    let is_sluid = digits.len() == 13 && digits.bytes().all(is_digit);
    is_sluid.then_some((Owner::SLUID, part))
}

/// A guest, or a container outside any pod.
struct Tenant {
    runtime: Option<&'static str>,
    label: &'static str,
    name: String,
}

impl Tenant {
    fn named(runtime: &'static str, label: &'static str, name: &str) -> Option<Self> {
        // Anyone can give a cgroup just the prefix, and its reads would be listed under no name.
        (!name.is_empty()).then(|| Self {
            runtime: Some(runtime),
            label,
            name: name.into(),
        })
    }

    /// libvirt puts a number before the name, but did not always.
    fn of_libvirt(label: &'static str, machine: &str) -> Option<Self> {
        let name = match machine.split_once('-') {
            Some((number, name)) if is_number(number) && !name.is_empty() => name,
            _ => machine,
        };
        Self::named(LIBVIRT, label, name)
    }

    /// Returns the one whose directory is `part`, below `parent`.
    fn at(parent: &str, part: &str) -> Option<Self> {
        if let Some((id, prefix)) = container_id(part) {
            let prefix = prefix.rsplit(':').next().unwrap_or_default();
            let runtime = match (prefix, parent) {
                ("docker", _) | ("", "docker") => Some("Docker"),
                ("libpod" | "libpod-payload", _) => Some("Podman"),
                _ => None,
            };
            return Some(Self {
                runtime,
                label: Owner::CONTAINER_ID,
                name: id.into(),
            });
        }
        let part = unescape(part);
        let scope = part.strip_suffix(".scope");
        if let Some(machine) = scope.and_then(|scope| scope.strip_prefix("machine-")) {
            return match machine.split_once('-') {
                Some(("qemu", rest)) => Self::of_libvirt(Owner::GUEST, rest),
                Some(("lxc", rest)) => Self::of_libvirt(Owner::CONTAINER, rest),
                _ => None,
            };
        }
        if let Some(machine) = part.strip_suffix(".libvirt-qemu") {
            let machine = machine.strip_prefix("qemu-").unwrap_or(machine);
            return Self::of_libvirt(Owner::GUEST, machine);
        }
        if let Some(machine) = part.strip_suffix(".libvirt-lxc") {
            let machine = machine.strip_prefix("lxc-").unwrap_or(machine);
            return Self::of_libvirt(Owner::CONTAINER, machine);
        }
        if let Some(name) = part.strip_prefix("lxc.payload.") {
            return Self::named(LXC, Owner::CONTAINER, name);
        }
        match parent {
            "qemu.slice" => Self::named(PROXMOX, Owner::GUEST, scope?),
            "lxc" if is_number(&part) => Self::named(PROXMOX, Owner::CONTAINER, &part),
            "lxc" | "lxc.payload" => Self::named(LXC, Owner::CONTAINER, &part),
            _ => None,
        }
    }
}

/// Returns the outermost guest or container among the directories `parts`.
fn tenant(parts: &[&str]) -> Option<Tenant> {
    // Quadlet's containers are known by their services.
    let is_quadlet =
        |two: &[&str]| two[0].ends_with(".service") && two[1].starts_with("libpod-payload-");
    let mut pairs = parts.windows(2).take_while(|two| !is_quadlet(two));
    pairs.find_map(|two| Tenant::at(two[0], two[1]))
}

/// Returns the label and the name of the unit that has the directories `parts`.
fn unit(parts: &[&str]) -> Option<(&'static str, String)> {
    let is_unit = |part: &&str| part.ends_with(".service") || part.ends_with(".scope");
    let mut units = parts.iter().copied().filter(is_unit);
    let first = units.next()?;
    let is_manager = first.starts_with("user@");
    let unit = units.next().filter(|_| is_manager).unwrap_or(first);
    let is_scope_of_user = unit.ends_with(".scope") && parts.contains(&"user.slice");
    Some(
        if is_scope_of_user || unit == "init.scope" || is_manager && unit == first {
            (Owner::SESSION, unit.into())
        } else if is_manager {
            // Each user can have a unit of the same name.
            let manager = first.trim_end_matches(".service");
            (Owner::UNIT, format!("{manager}/{unit}"))
        } else {
            (Owner::UNIT, unit.into())
        },
    )
}

impl Owner {
    /// Returns what the `path` of a cgroup alone says.
    pub fn of_path(path: &str) -> Self {
        let parts = Vec::from_iter(path.split('/'));
        let mut places = 0..parts.len();
        let mut owner = Self::default();
        let job = places
            .clone()
            .find_map(|place| job(&parts[..place], parts[place]));
        if let Some((label, id)) = job {
            owner.set(label, id);
        }
        let pod = places.find_map(|place| Some((place, pod_uid(&parts[..place], parts[place])?)));
        if let Some((place, uid)) = pod {
            owner.set(Self::POD_UID, uid);
            if let Some((id, _)) = parts[place..].iter().find_map(|part| container_id(part)) {
                owner.set(Self::CONTAINER_ID, id);
            }
        } else if let Some(tenant) = tenant(&parts) {
            owner.set(tenant.label, tenant.name);
            if let Some(runtime) = tenant.runtime {
                owner.set(Self::RUNTIME, runtime);
            }
        } else if let (None, Some((label, unit))) = (job, unit(&parts)) {
            owner.set(label, unit);
        }
        owner
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line has a path, its owner's scope, and what people call it. ID and OUTER stand for
    /// containers' ids, and POD for a pod's slice.
    const LAYOUTS: &str = r"
        /system.slice/containerd.service/POD:cri-containerd:ID | pod:(unknown)/1a2b-5e | Kubernetes pod 1a2b-5e, container 0123456789ab
        /system.slice/POD:cri-containerd:ID | pod:(unknown)/1a2b-5e | Kubernetes pod 1a2b-5e, container 0123456789ab
        /docker/OUTER/kubepods.slice/POD/crio-ID.scope | pod:(unknown)/1a2b-5e | Kubernetes pod 1a2b-5e, container 0123456789ab
        /kubepods.slice/POD/crio-ID.scope/docker/OUTER | pod:(unknown)/1a2b-5e | Kubernetes pod 1a2b-5e, container 0123456789ab
        /kubepods.slice/POD/crio-conmon-ID.scope | pod:(unknown)/1a2b-5e | Kubernetes pod 1a2b-5e
        /kubepods/burstable/pod1a2b-5e/ID | pod:(unknown)/1a2b-5e | Kubernetes pod 1a2b-5e, container 0123456789ab
        /kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-besteffort-pod77.slice | pod:(unknown)/77 | Kubernetes pod 77
        /kubepods.slice/kubepods-burstable.slice | |
        /podman/podcast | |
        /system.slice/slurmstepd.scope/job_850/step_0/user/task_0 | job:850 | Slurm job 850
        /system.slice/node7_slurmstepd.scope/job_850/step_batch/slurm | job:850 | Slurm job 850
        /system.slice/slurmstepd.scope/job_850/step_0/user/task_0/libpod-ID | job:850 | Slurm job 850
        /system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0 | job:sEKNKTV3WPV500 | Slurm job sEKNKTV3WPV500
        /system.slice/slurmstepd.scope/system | unit:slurmstepd.scope | slurmstepd.scope
        /batch/job_850 | |
        /lxc.payload.one/system.slice/db.service | container:one | LXC container one
        /lxc.payload/one/init.scope | container:one | LXC container one
        /lxc/102/ns/system.slice/cron.service | container:102 | Proxmox container 102
        /system.slice/shop.service/libpod-payload-ID | unit:shop.service | shop.service
        /system.slice/shop.service/libpod-payload-ID/docker/OUTER | unit:shop.service | shop.service
        /system.slice/docker-ID.scope/init.scope | container:0123456789ab | Docker container 0123456789ab
        /docker/ID/docker/OUTER | container:0123456789ab | Docker container 0123456789ab
        /system.slice/containerd.service/system.slice:docker:ID | container:0123456789ab | Docker container 0123456789ab
        /machine.slice/machine-libpod_pod_OUTER.slice/libpod-ID.scope/container | container:0123456789ab | Podman container 0123456789ab
        /default/ID | container:0123456789ab | container 0123456789ab
        /machine.slice/machine-qemu\x2dhost01\x2dlin.scope | guest:host01-lin | libvirt guest host01-lin
        /machine.slice/machine-qemu\x2d3\x2dweb\x2d1.scope/libvirt/vcpu0 | guest:web-1 | libvirt guest web-1
        /machine.slice/machine-qemu\x2dweb.scope | guest:web | libvirt guest web
        /machine.slice/machine-lxc\x2d93\x2dmy\x20box.scope/init.scope | container:my box | libvirt container my box
        /machine/qemu-3-web.libvirt-qemu | guest:web | libvirt guest web
        /qemu.slice/101.scope | guest:101 | Proxmox VM 101
        /system.slice/nginx.service/worker | unit:nginx.service | nginx.service
        /machine.slice/systemd-nspawn@a.service/payload/system.slice/db.service | unit:systemd-nspawn@a.service | systemd-nspawn@a.service
        /user.slice/user@0.service/app.slice/sync.service | unit:user@0/sync.service | user@0/sync.service
        /user.slice/user@0.service/a.slice/b.scope | | b.scope
        /user.slice/user-0.slice/session-3.scope | | session-3.scope
        /system.slice/a.service/lxc.payload. | unit:a.service | a.service
        /machine/.libvirt-qemu | |
        /jobs/é\x | |
        / | |";

    fn layouts() -> impl Iterator<Item = (String, &'static str, &'static str)> {
        LAYOUTS.trim().lines().map(|line| {
            let [path, scope, name] = Vec::from_iter(line.split('|').map(str::trim))[..] else {
                panic!("{line}");
            };
            let path = path
                .replace("POD", "kubepods-pod1a2b_5e.slice")
                .replace("OUTER", &"f".repeat(64))
                .replace("ID", &"0123456789abcdef".repeat(4));
            (path, scope, name)
        })
    }

    #[test]
    fn owners_are_named_as_people_know_them() {
        for (path, scope, name) in layouts() {
            let owner = Owner::of_path(&path);
            let main = owner
                .main()
                .map(|(kind, name)| format!("{}:{name}", kind.name()));
            assert_eq!(main.unwrap_or_default(), scope, "{path}");
            assert_eq!(owner.describe().unwrap_or_default(), name, "{path}");
        }
    }

    #[test]
    fn fuzz_cgroup_paths() {
        let seeds = Vec::from_iter(layouts().map(|(path, ..)| path));
        fuzzing::run(5000, &seeds, |bytes| {
            let path = uncore_os::text::from_bytes(bytes);
            let owner = Owner::of_path(&path);
            assert!(owner.main().is_none() || owner.describe().is_some());
            assert!(owner.labels().all(|(_, value)| !value.is_empty()));
            // No cgroup can leave its job or its pod by the name that it takes.
            let parent = Owner::of_path(path.rsplit_once('/').unwrap_or_default().0);
            for label in [Owner::JOB, Owner::SLUID, Owner::POD_UID] {
                assert!(!parent.has(label) || parent.get(label) == owner.get(label));
            }
            owner.main().is_some()
        });
    }
}
