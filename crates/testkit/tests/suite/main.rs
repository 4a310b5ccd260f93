//! Checks of the references and of the tools that judge the kernels.

mod identities;
mod judging;
mod pytorch;
