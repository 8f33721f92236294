//! Shows a Windows toast through PowerShell, as Linux notifications are not displayed under WSL.

use std::{env, fs, time::Duration};

use crate::{
    channels::{
        DeliveryResult, command,
        message::{AlertMessage, Urgency},
    },
    util::text,
};

const POWERSHELL: &str = "powershell.exe";

/// Reads a tag and the toast's XML from standard input, which prevents script injection.
const SCRIPT: &str = concat!(
    "$ErrorActionPreference = 'Stop'; $tag = [Console]::In.ReadLine(); ",
    "$xml = [Windows.Data.Xml.Dom.XmlDocument, Windows.Data.Xml.Dom, ContentType = WindowsRuntime]::new(); ",
    "$xml.LoadXml([Console]::In.ReadToEnd()); ",
    "$toast = [Windows.UI.Notifications.ToastNotification, Windows.UI.Notifications, ContentType = WindowsRuntime]::new($xml); ",
    "$toast.Tag = $tag; ",
    "[Windows.UI.Notifications.ToastNotificationManager, Windows.UI.Notifications, ContentType = WindowsRuntime]::",
    r"CreateToastNotifier('{1AC14E77-02E7-4E5D-B744-2EB1AE5198B7}\WindowsPowerShell\v1.0\powershell.exe').Show($toast)",
);

/// Returns whether this is WSL with access to PowerShell. A Docker Desktop container has only WSL's kernel.
pub fn is_available() -> bool {
    let has_wsl_kernel =
        || fs::read_to_string("/proc/version").is_ok_and(|text| text.to_lowercase().contains("microsoft"));
    (env::var_os("WSL_DISTRO_NAME").is_some() || has_wsl_kernel()) && command::check_program(POWERSHELL).is_ok()
}

pub async fn send(message: &AlertMessage, timeout: Duration) -> DeliveryResult {
    // A toast replaces an earlier one with the same tag.
    let session_id_chars =
        message.session_id.as_deref().unwrap_or_default().chars().filter(char::is_ascii_alphanumeric);
    let tag: String = "cw".chars().chain(session_id_chars.take(14)).collect();
    let (scenario, actions) = if message.urgency == Urgency::Urgent {
        (" scenario='reminder'", "<actions><action content='' arguments='dismiss' activationType='system'/></actions>")
    } else {
        ("", "")
    };
    let summary = escape_xml_as_ascii(&message.summary);
    let body = escape_xml_as_ascii(&message.body);
    let visual = format!("<binding template='ToastGeneric'><text>{summary}</text><text>{body}</text></binding>");
    let input = format!("{tag}\n<toast{scenario}><visual>{visual}</visual>{actions}</toast>");
    command::run_command(&[POWERSHELL, "-NoProfile", "-NonInteractive", "-Command", SCRIPT], &input, timeout).await?;
    Ok(None)
}

/// Escapes markup and non-ASCII characters, as PowerShell decodes standard input with the console's code page.
fn escape_xml_as_ascii(text: &str) -> String {
    let escape = |character: char| {
        if character.is_ascii() { character.to_string() } else { format!("&#{};", u32::from(character)) }
    };
    text::escape_markup(text).chars().map(escape).collect()
}
