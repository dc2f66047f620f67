//! One reader for each way in which a node is told its settings.

pub mod bootstrap_sh;
pub mod bottlerocket;
pub mod distribution;
mod eksctl;
pub mod ignition;
pub mod nodeadm;
pub mod rancher;
pub mod windows;

use super::{Reader, budget::Within, host::Host, kubelet, systemd};
use crate::model::{bootstrap::Distribution, hardware::Family};

/// As kubeadm's packages install it, and most other images copy it.
const USUAL_UNIT: &str = "EnvironmentFile=/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=/etc/default/kubelet
EnvironmentFile=/etc/sysconfig/kubelet
ExecStart=kubelet --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS $KUBELET_ARGS $KUBELET_EXTRA_ARGS";

/// Starts the kubelet, or starts it again, from the files as they are now.
pub fn start_kubelet(host: &mut Host, reader: &mut Reader) -> Within<()> {
    let unit = match (host.family, host.distribution) {
        (Family::Al2, _) => bootstrap_sh::UNIT,
        (Family::Al2023, _) => nodeadm::UNIT,
        (_, Some(Distribution::K3s | Distribution::Rke2)) => return rancher::start(host, reader),
        _ => USUAL_UNIT,
    };
    let command = systemd::service(host, "kubelet", unit, reader)?.commands.pop().unwrap_or_default();
    kubelet::start(host, &command, reader)?;
    nodeadm::add_pods_expression(host, reader)
}

/// For user data that only leaves files for the image to find.
pub fn start_by_the_image(host: &mut Host, reader: &mut Reader) -> Within<()> {
    if eksctl::start(host, reader)? || nodeadm::start_from_any_file(host, reader)? {
        return Ok(());
    }
    start_kubelet(host, reader)
}
