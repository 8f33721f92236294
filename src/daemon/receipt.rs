//! The stored form of a delivery's receipt, which identifies a notification so that it can be dismissed.
//!
//! Only one urgent notification is displayed at a time, as several would cover each other.

/// The prefix of an urgent alert's stored receipt. The prefix alone stands for [`Receipt::UrgentHidden`].
pub const URGENT_PREFIX: &str = "urgent ";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Receipt<'a> {
    Normal {
        notification_id: &'a str,
    },
    UrgentDisplayed {
        notification_id: &'a str,
    },
    /// The notification was dismissed in favour of a newer urgent alert, and is sent again after that one.
    UrgentHidden,
}

impl<'a> Receipt<'a> {
    pub fn parse(stored_receipt: &'a str) -> Self {
        match stored_receipt.strip_prefix(URGENT_PREFIX) {
            None => Self::Normal { notification_id: stored_receipt },
            Some("") => Self::UrgentHidden,
            Some(notification_id) => Self::UrgentDisplayed { notification_id },
        }
    }

    /// Returns the stored form.
    pub fn encode(self) -> String {
        let prefix = if self.is_urgent() { URGENT_PREFIX } else { "" };
        format!("{prefix}{}", self.get_notification_id())
    }

    pub fn is_urgent(self) -> bool {
        !matches!(self, Self::Normal { .. })
    }

    /// Returns the channel's id for the notification, or an empty string for a hidden alert.
    pub fn get_notification_id(self) -> &'a str {
        match self {
            Self::Normal { notification_id } | Self::UrgentDisplayed { notification_id } => notification_id,
            Self::UrgentHidden => "",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_and_encodes_stored_forms() {
        let cases = [
            ("17", Receipt::Normal { notification_id: "17" }),
            ("urgent 17", Receipt::UrgentDisplayed { notification_id: "17" }),
            ("urgent ", Receipt::UrgentHidden),
        ];

        for (stored_receipt, receipt) in cases {
            assert_eq!(Receipt::parse(stored_receipt), receipt);
            assert_eq!(receipt.encode(), stored_receipt);
        }
    }
}
