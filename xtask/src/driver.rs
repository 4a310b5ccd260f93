//! Giving a Linux machine without a GPU a Vulkan device: Mesa's software driver.

use std::{env, process::Command};

use anyhow::{Context, Result, bail, ensure};

use crate::cargo::succeed;

/// Each package manager, and the command that installs the driver with it.
const INSTALLERS: [(&str, &str); 3] = [
    ("apt-get", "apt-get update -qq && apt-get install -y -qq libvulkan1 mesa-vulkan-drivers"),
    ("dnf", "dnf install -y vulkan-loader mesa-vulkan-drivers"),
    ("pacman", "pacman -S --needed --noconfirm vulkan-icd-loader vulkan-swrast"),
];

/// Installs the driver if no Vulkan device answers, or says how to if that needs a password.
pub fn ensure_vulkan() -> Result<()> {
    if !cfg!(target_os = "linux") || has_vulkan()? {
        return Ok(());
    }
    for variable in ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"] {
        ensure!(
            env::var_os(variable).is_none(),
            "no Vulkan device answers through the drivers that {variable} names"
        );
    }
    let Some((_, install)) =
        INSTALLERS.iter().find(|(manager, _)| quietly(Command::new(manager).arg("--version")))
    else {
        bail!("no Vulkan driver is present; install your system's package of Mesa's lavapipe");
    };
    let mut shell = if is_root() {
        Command::new("sh")
    } else if quietly(Command::new("sudo").args(["-n", "true"])) {
        let mut sudo = Command::new("sudo");
        sudo.args(["-n", "sh"]);
        sudo
    } else {
        bail!(
            "no Vulkan driver is present; this installs Mesa's software one:\n\n    sudo sh -c '{install}'"
        );
    };
    eprintln!("No Vulkan driver is present. Installing Mesa's software one: {install}");
    succeed(shell.args(["-c", install]))?;
    ensure!(has_vulkan()?, "Mesa's driver is installed, but no Vulkan device answers");
    Ok(())
}

/// Asks in a new process, because this one would remember that it found no driver.
fn has_vulkan() -> Result<bool> {
    let this = env::current_exe().context("cannot find this program")?;
    Ok(quietly(Command::new(this).args(["device", "--runtime", "vulkan"])))
}

pub fn is_root() -> bool {
    quietly(Command::new("sh").args(["-c", "[ $(id -u) = 0 ]"]))
}

/// Whether a command starts and succeeds.
pub fn quietly(command: &mut Command) -> bool {
    command.output().is_ok_and(|output| output.status.success())
}
