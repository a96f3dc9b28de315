//! The image and the chart on two nodes with real kubelets and kube-proxy. It needs root.

mod drain;
mod kafka;
mod plugin;
mod rig;
mod take_over;
