//! Sends pending alerts to their channels, and dismisses notifications that no longer apply.
//!
//! Each channel has its own queue and at most one send in flight. Sends run outside the main loop, so a slow channel
//! delays neither transcript reading nor another channel.

use std::{
    collections::HashMap,
    path::Path,
    sync::mpsc::SyncSender,
    time::{Duration, Instant},
};

use tokio::runtime::Handle;
use tracing::info;

use super::{
    error_log::ErrorLog,
    main_loop::LoopEvent,
    receipt::{Receipt, URGENT_PREFIX},
    test_alert,
};
use crate::{
    channels::{
        Channel, ChannelKind, DeliveryResult,
        message::{AlertMessage, Urgency},
        proxy::ProxySettings,
    },
    config::Config,
    db::{Database, Result, alerts::DeliveryOutcome},
    domain::rules::{Alert, READ_HANDOFF_RULE, WRITE_HANDOFF_RULE},
    status::{SessionStatus, StatusLoader},
    ui,
    util::time::Time,
};

/// The import pauses for up to this long after a send starts. A desktop notification takes about a dozen context
/// switches between processes, each of which would otherwise compete with the import for a core.
const MAX_IMPORT_PAUSE: Duration = Duration::from_millis(20);
const MAX_DESKTOP_ATTEMPTS: usize = 60;
const DESKTOP_RETRY_DELAY: Duration = Duration::from_secs(2);

pub(super) struct AlertDispatcher {
    pub runtime: Handle,
    pub event_sender: SyncSender<LoopEvent>,
    proxies: ProxySettings,
    /// The key is the channel's name.
    channel_states: HashMap<String, ChannelState>,
    last_send_started_at: Instant,
    /// The urgent notification that this process has displayed.
    urgent_notification: Option<UrgentNotification>,
    /// No send starts until these are recorded in the database, or an alert would be sent twice.
    unrecorded_deliveries: Vec<UnrecordedDelivery>,
}

#[derive(Default)]
struct ChannelState {
    /// The channel's config at the start of the send that is in flight, if there is one.
    in_flight_channel: Option<Channel>,
    /// The alert of the current or last send. `is_urgent` and `failure_count` refer to it.
    alert_id: i64,
    is_urgent: bool,
    failure_count: u32,
    /// The end of a retry delay or a rate limit.
    paused_until: Option<Instant>,
}

struct UrgentNotification {
    channel_name: String,
    stored_receipt: String,
}

struct UnrecordedDelivery {
    alert_id: i64,
    channel_name: String,
    outcome: DeliveryOutcome,
}

/// Dismisses a session's notifications synchronously. Call it before their receipts are deleted from the database.
pub fn dismiss_session_alerts(database: &Database, config: &Config, session_id: &str, runtime: &Handle) -> Result<()> {
    for (_, channel_name, stored_receipt) in database.list_visible_alerts(session_id)? {
        if let Some(channel) = config.channels.get(&channel_name) {
            runtime.block_on(channel.dismiss_notification(Receipt::parse(&stored_receipt).get_notification_id()));
        }
    }
    Ok(())
}

impl AlertDispatcher {
    pub fn new(runtime: Handle, event_sender: SyncSender<LoopEvent>, proxies: ProxySettings) -> Self {
        Self {
            runtime,
            event_sender,
            proxies,
            channel_states: HashMap::new(),
            last_send_started_at: Instant::now(),
            urgent_notification: None,
            unrecorded_deliveries: Vec::new(),
        }
    }

    pub fn is_sending(&self) -> bool {
        self.channel_states.values().any(|state| state.in_flight_channel.is_some())
    }

    /// Returns the time until which the import must pause for a send, or `None` if it may run.
    pub fn get_import_pause_end(&self) -> Option<Instant> {
        let pause_end = self.last_send_started_at + MAX_IMPORT_PAUSE;
        (self.is_sending() && Instant::now() < pause_end).then_some(pause_end)
    }

    pub fn get_next_retry_time(&self) -> Option<Instant> {
        self.channel_states.values().filter_map(|state| state.paused_until).min()
    }

    /// Starts a send on every available channel that has a pending alert. Outdated alerts are recorded as expired.
    pub fn dispatch_pending_alerts(&mut self, database: &Database, config: &Config) -> Result<()> {
        for state in self.channel_states.values_mut() {
            state.paused_until.take_if(|paused_until| *paused_until <= Instant::now());
        }
        self.record_deliveries(database)?;
        for channel_name in database.list_channels_with_pending_deliveries()? {
            let state = self.channel_states.get(&channel_name);
            if state.is_some_and(|state| state.in_flight_channel.is_some() || state.paused_until.is_some()) {
                continue;
            }
            while let Some(alert) = database.find_oldest_pending_alert(&channel_name)? {
                if let Some((channel, message)) = prepare_message(database, config, &alert, &channel_name)? {
                    self.start_send(database, alert.id, channel_name, channel, message)?;
                    break;
                }
                database.record_delivery(alert.id, &channel_name, &DeliveryOutcome::Expired, Time::now())?;
                requeue_hidden_alert(database, &channel_name)?;
            }
        }
        Ok(())
    }

    /// Spawns a task that sends `message`. An urgent desktop message first hides the other urgent alerts.
    fn start_send(
        &mut self,
        database: &Database,
        alert_id: i64,
        channel_name: String,
        channel: Channel,
        message: AlertMessage,
    ) -> Result<()> {
        let state = self.channel_states.entry(channel_name.clone()).or_default();
        if state.alert_id != alert_id {
            *state = ChannelState { alert_id, ..ChannelState::default() };
        }
        state.is_urgent = message.urgency == Urgency::Urgent && is_desktop(&channel);
        let other_urgent_alerts = if state.is_urgent {
            database.list_receipts_with_prefix(&channel_name, URGENT_PREFIX)?
        } else {
            Vec::new()
        };
        let message = ui::alert::append_other_session_count(message, other_urgent_alerts.len());
        for (other_alert_id, _) in &other_urgent_alerts {
            database.update_receipt(*other_alert_id, &channel_name, &Receipt::UrgentHidden.encode())?;
        }
        state.in_flight_channel = Some(channel.clone());
        self.last_send_started_at = Instant::now();

        let event_sender = self.event_sender.clone();
        let proxies = self.proxies.clone();
        self.runtime.spawn(async move {
            for (_, stored_receipt) in &other_urgent_alerts {
                if let Receipt::UrgentDisplayed { notification_id } = Receipt::parse(stored_receipt) {
                    channel.dismiss_notification(notification_id).await;
                }
            }
            let result = channel.send(&message, &proxies).await;
            let event = LoopEvent::SendFinished { channel_name, result };
            tokio::task::spawn_blocking(move || event_sender.send(event).ok());
        });
        Ok(())
    }

    /// Dismisses the session's notifications that no longer apply. One that has become urgent is queued again.
    pub fn dismiss_outdated_alerts(
        &self,
        database: &Database,
        config: &Config,
        status: &SessionStatus,
        now: Time,
    ) -> Result<()> {
        for (alert, channel_name, stored_receipt) in database.list_visible_alerts(&status.session.id)? {
            let receipt = Receipt::parse(&stored_receipt);
            let rule = config.find_rule(&alert.rule_name);
            let still_applies =
                rule.is_some_and(|rule| rule.should_remain_visible(&status.to_rule_inputs(), &alert, now));
            let can_escalate =
                alert.rule_name == WRITE_HANDOFF_RULE && status.handoffs.current.escalated_alert_id != Some(alert.id);
            let should_escalate =
                still_applies && can_escalate && status.is_handoff_request_automatic() && status.is_handoff_overdue();
            let has_compaction_loop_ended =
                alert.rule_name == READ_HANDOFF_RULE && receipt.is_urgent() && status.compaction_loop_cycle_count == 0;
            if still_applies && !should_escalate && !has_compaction_loop_ended {
                continue;
            }
            database.record_dismissal(alert.id, &channel_name, should_escalate)?;
            if receipt != Receipt::UrgentHidden {
                self.dismiss_notification(config, &channel_name, receipt);
                if receipt.is_urgent() {
                    requeue_hidden_alert(database, &channel_name)?;
                }
            }
        }
        Ok(())
    }

    /// Dismisses the urgent notification if another process has deleted its alert, and queues the next hidden alert.
    ///
    /// GNOME lets only the sender of a notification dismiss it.
    pub fn reconcile_urgent_alerts(
        &mut self,
        database: &Database,
        config: &Config,
        has_displayed_alerts: bool,
    ) -> Result<()> {
        if self.is_sending() || !self.unrecorded_deliveries.is_empty() {
            return Ok(());
        }
        if let Some(UrgentNotification { channel_name, stored_receipt }) = &self.urgent_notification
            && database.list_receipts_with_prefix(channel_name, stored_receipt)?.is_empty()
        {
            self.dismiss_notification(config, channel_name, Receipt::parse(stored_receipt));
            self.urgent_notification = None;
        }
        for (channel_name, channel) in &config.channels {
            if has_displayed_alerts
                && is_desktop(channel)
                && database.find_oldest_pending_alert(channel_name)?.is_none()
            {
                requeue_hidden_alert(database, channel_name)?;
            }
        }
        Ok(())
    }

    fn dismiss_notification(&self, config: &Config, channel_name: &str, receipt: Receipt) {
        if let Some(channel) = config.channels.get(channel_name).cloned() {
            let notification_id = receipt.get_notification_id().to_owned();
            self.runtime.spawn(async move { channel.dismiss_notification(&notification_id).await });
        }
    }

    /// Sends a `message` that belongs to no session to the desktop. It is not recorded in the database.
    pub fn notify_desktop(&self, config: &Config, message: AlertMessage) {
        let Some(channel) = config.channels.values().find(|channel| is_desktop(channel)).cloned() else { return };
        self.runtime.spawn(async move {
            // At login, the notification service may start later than the daemon.
            for _ in 0..MAX_DESKTOP_ATTEMPTS {
                if channel.send(&message, &ProxySettings::default()).await.is_ok() {
                    break;
                }
                tokio::time::sleep(DESKTOP_RETRY_DELAY).await;
            }
        });
    }

    pub fn send_test_alert_if_requested(&self, data_dir: &Path, config: &Config) {
        test_alert::send_if_requested(data_dir, config, &self.proxies, &self.runtime);
    }

    /// Queues the `result` of a channel's send for `record_deliveries`, or schedules a retry.
    pub fn handle_send_result(&mut self, channel_name: String, result: DeliveryResult, error_log: &mut ErrorLog) {
        let Some(state) = self.channel_states.get_mut(&channel_name) else { return };
        let Some(channel) = state.in_flight_channel.take() else { return };
        let alert_id = state.alert_id;
        let mut pause = channel.get_min_send_interval();
        match result {
            Ok(mut receipt) => {
                if state.is_urgent {
                    receipt =
                        receipt.as_deref().map(|notification_id| Receipt::UrgentDisplayed { notification_id }.encode());
                    self.urgent_notification = receipt.clone().map(|stored_receipt| UrgentNotification {
                        channel_name: channel_name.clone(),
                        stored_receipt,
                    });
                }
                error_log.mark_resolved(&channel_name);
                info!("alert {alert_id} went to {channel_name}");
                let outcome = DeliveryOutcome::Delivered { receipt };
                self.unrecorded_deliveries.push(UnrecordedDelivery { alert_id, channel_name, outcome });
            }
            Err(error) => {
                state.failure_count += 1;
                let reason = &error.reason;
                if let Some(retry_delay) = channel.compute_retry_delay(&error, state.failure_count) {
                    error_log.log_if_changed(&channel_name, format!("{channel_name}: {reason}; alerts wait for it"));
                    pause = pause.max(retry_delay);
                } else {
                    error_log.log_if_changed(
                        &channel_name,
                        format!("{channel_name}: {reason}; gave up on alert {alert_id}"),
                    );
                    let outcome = DeliveryOutcome::Failed;
                    self.unrecorded_deliveries.push(UnrecordedDelivery { alert_id, channel_name, outcome });
                }
            }
        }
        state.paused_until = (pause > Duration::ZERO).then(|| Instant::now() + pause);
    }

    /// Writes the finished deliveries to the database. After an error, the remaining ones are kept for the next call.
    pub fn record_deliveries(&mut self, database: &Database) -> Result<()> {
        while let Some(UnrecordedDelivery { alert_id, channel_name, outcome }) = self.unrecorded_deliveries.last() {
            database.record_delivery(*alert_id, channel_name, outcome, Time::now())?;
            self.unrecorded_deliveries.pop();
        }
        Ok(())
    }
}

fn is_desktop(channel: &Channel) -> bool {
    matches!(channel.kind, ChannelKind::Desktop)
}

/// Queues the channel's newest hidden urgent alert again, unless an urgent alert is displayed.
fn requeue_hidden_alert(database: &Database, channel_name: &str) -> Result<()> {
    let urgent_alerts = database.list_receipts_with_prefix(channel_name, URGENT_PREFIX)?;
    let are_all_hidden = urgent_alerts.iter().all(|(_, receipt)| Receipt::parse(receipt) == Receipt::UrgentHidden);
    match urgent_alerts.last() {
        Some((alert_id, _)) if are_all_hidden => database.record_dismissal(*alert_id, channel_name, true),
        _ => Ok(()),
    }
}

/// Renders `alert` from the session's current status, and records an urgent handoff alert as escalated.
///
/// Returns `None` if the alert no longer applies, or if the config no longer routes it to `channel_name`.
fn prepare_message(
    database: &Database,
    config: &Config,
    alert: &Alert,
    channel_name: &str,
) -> Result<Option<(Channel, AlertMessage)>> {
    let Some(status) = StatusLoader::new(database, config, Time::now()).refresh_status(&alert.session_id)? else {
        return Ok(None);
    };
    let Some(rule) = config.find_rule(&alert.rule_name) else { return Ok(None) };
    let Some(channel) = config.channels.get(channel_name) else { return Ok(None) };
    let is_routed_to_channel = rule.channels.iter().any(|name| name == channel_name);
    if !is_routed_to_channel || !rule.should_deliver(&status.to_rule_inputs(), alert, Time::now()) {
        return Ok(None);
    }
    let message = ui::alert::build_alert_message(rule, alert, &status, Time::now());
    if message.urgency == Urgency::Urgent && rule.name == WRITE_HANDOFF_RULE && is_desktop(channel) {
        database.update_handoff_progress(&alert.session_id, alert.cycle, |progress| {
            progress.escalated_alert_id = Some(alert.id)
        })?;
    }
    Ok(Some((channel.clone(), message)))
}
