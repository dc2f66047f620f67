//! The accelerator label. With it, the autoscaler takes a Node for unready until it offers a GPU that the autoscaler knows.

use super::{
    Labels, Mode, Settings, labels,
    resources::{NVIDIA_GPU, Sizes},
};
use crate::model::finding::{Code, Finding};

#[derive(Clone, Copy, Debug)]
pub struct Gpus {
    offered: Offered,
    has_label: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Offered {
    /// As `nvidia.com/gpu`, which every autoscaler knows.
    Nvidia,
    /// AMD's or Habana's, which one up to 1.34.2 does not.
    OtherMaker,
    /// Only as MIG slices or through DRA, which none does.
    OtherWay,
    None,
}

impl Gpus {
    /// `offers_no_gpu` is what real Nodes have shown.
    pub fn of(sizes: &Sizes, labels: &Labels, offers_no_gpu: bool) -> Self {
        let says = |key: &str, value: &str| labels.get(key).is_some_and(|label| label.value == value);
        let has_slices = sizes
            .allocatable
            .keys()
            .any(|name| name.starts_with("nvidia.com/") && name != NVIDIA_GPU && sizes.has(name));
        let was_seen = sizes.allocatable.get(NVIDIA_GPU).is_some_and(|count| count.source >= super::Source::Learned);
        let is_announced =
            has_slices || says("nvidia.com/mig.strategy", "mixed") || says("nvidia.com/dra-kubelet-plugin", "true");
        let offered = match (sizes.has(NVIDIA_GPU), sizes.has_gpu()) {
            (true, _) if offers_no_gpu || (is_announced && !was_seen) => Offered::OtherWay,
            (true, _) => Offered::Nvidia,
            (false, true) => Offered::OtherMaker,
            (false, false) => Offered::None,
        };
        Self { offered, has_label: labels.contains_key(labels::GPU) }
    }

    pub fn is_ready_with_the_label(self, knows_every_gpu: bool) -> bool {
        self.offered == Offered::Nvidia || (self.offered == Offered::OtherMaker && knows_every_gpu)
    }

    pub fn advice(self, settings: &Settings) -> Option<Finding> {
        const LABEL: &str = labels::GPU;
        let unready = |when: &str, fix: &str| {
            let cause = format!("the {LABEL} label is not put on Nodes: {when}, a Node with it is unready for ever");
            Some(Finding::warning(Code::GpuLabelWithoutGpu, cause, fix))
        };
        match (self.offered, self.has_label) {
            (Offered::Nvidia, false) => Some(Finding::warning(
                Code::GpuLabelMissing,
                format!("its nodes have GPUs but no {LABEL} label, so one GPU pod may start several nodes"),
                format!(
                    "if they offer {NVIDIA_GPU}, give them the label and declare it in a label tag (such as {}); \
                     with only MIG slices or DRA, do not: they would be unready for ever",
                    labels::GPU_TYPES[3]
                ),
            )),
            (Offered::OtherMaker, true) if !settings.knows_every_gpu => unready(
                "to an autoscaler up to 1.34.2, which knows only NVIDIA's GPUs",
                "remove the label, or run 1.35 or later and say so with --autoscaler-version",
            ),
            (Offered::OtherWay, true) => unready("with GPUs only as MIG slices or through DRA", "remove the label"),
            (Offered::None, true) => {
                let fate = if settings.mode == Mode::Builtin { "is kept only in the template" } else { "is ignored" };
                Some(Finding::error(
                    Code::GpuLabelWithoutGpu,
                    format!("the {LABEL} label {fate}: without a GPU it can stop all scaling"),
                    "remove the label, or declare the GPU in a resources tag",
                ))
            }
            _ => None,
        }
    }
}
