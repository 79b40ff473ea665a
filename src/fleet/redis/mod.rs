//! The [`Store`] on Redis: key names and arguments here, decisions in the Lua scripts beside this file.

mod link;

use std::fmt;
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use redis::{Script, ScriptInvocation};
use serde_json::json;
use tower::BoxError;

use self::link::Link;
use crate::fleet::store::{
    Admission, Charge, Claim, HEADROOM, LEASE, Levels, Notice, PROBE_INTERVAL, REPORT_LIFE,
    Settlement, Store, process_of,
};
use crate::types::config_error::ConfigError;
use crate::types::target::{escape, fingerprint};
use crate::util::time::FOREVER;

/// Changes when stored values change meaning.
const FORMAT: &str = "v1";
/// Keeps one script short, however many settlements were answered at once.
const MAX_ANSWERED_IN_A_CALL: usize = 32;

macro_rules! script {
    ($file:literal) => {
        LazyLock::new(|| Script::new(concat!(include_str!("clock.lua"), include_str!($file))))
    };
}

static LIMITS: LazyLock<Script> = script!("limits.lua");
static BUDGETS: LazyLock<Script> = script!("budgets.lua");
static ROSTER: LazyLock<Script> = script!("roster.lua");

/// A [`Store`] on Redis or Valkey, alone or in a cluster.
pub struct RedisStore {
    link: Link,
    url_fingerprint: String,
    prefix: String,
    /// Settlements whose replies have arrived. The next ones tell Redis so, and it forgets these sooner.
    answered: Mutex<Vec<String>>,
    /// Whether it has taken holds, which its heartbeats must then keep alive.
    has_held: AtomicBool,
}

impl RedisStore {
    /// Takes `redis://[user:password@]host[:port][/db]`, or `rediss://` for TLS. For a cluster, name any node.
    pub fn open(url: &str) -> Result<Self, ConfigError> {
        // The URL can hold a password, so it stays out of the message.
        let link = Link::new(url.trim()).map_err(|_| {
            ConfigError::new("not a Redis URL: write redis://host:port or rediss://host:port")
        })?;
        Ok(Self {
            link,
            url_fingerprint: fingerprint(url.trim().as_bytes()),
            prefix: "llm-tower".to_owned(),
            answered: Mutex::default(),
            has_held: AtomicBool::new(false),
        })
    }

    /// Sets what every key begins with. Processes with the same prefix are one fleet. Default: `llm-tower`.
    #[must_use]
    pub fn prefix(self, prefix: &str) -> Self {
        Self {
            prefix: escape(prefix).to_string(),
            ..self
        }
    }

    /// Keys with the same `tag` share a hash slot.
    fn key(&self, tag: &str, name: &str) -> String {
        format!("{}:{FORMAT}:{{{tag}}}:{name}", self.prefix)
    }

    fn invoke(
        &self,
        script: &'static Script,
        tag: &str,
        names: &[&str],
        call: &serde_json::Value,
    ) -> ScriptInvocation<'static> {
        let mut invocation = script.prepare_invoke();
        names
            .iter()
            .for_each(|name| _ = invocation.key(self.key(tag, name)));
        invocation.arg(call.to_string());
        invocation
    }

    async fn limits<T: redis::FromRedisValue>(
        &self,
        claim: &Claim,
        mut call: serde_json::Value,
    ) -> Result<T, BoxError> {
        call["id"] = claim.id.as_str().into();
        call["limits"] = json!(claim.limits);
        call["concurrency"] = claim.concurrency.unwrap_or(0).into();
        call["lease"] = millis(LEASE).into();
        call["probe_interval"] = millis(PROBE_INTERVAL).into();
        call["report_life"] = millis(REPORT_LIFE).into();
        call["headroom"] = HEADROOM.into();
        let names = [
            "buckets",
            &format!("claim:{}", claim.id),
            "leases",
            "line",
            "seen",
            "gaps",
        ];
        self.link
            .run(&self.invoke(&LIMITS, &format!("limit:{}", claim.key), &names, &call))
            .await
    }

    async fn budgets<T: redis::FromRedisValue>(
        &self,
        charges: &[Charge],
        mut call: serde_json::Value,
    ) -> Result<T, BoxError> {
        let accounts: Vec<String> = charges
            .iter()
            .map(|charge| format!("account:{}", charge.account))
            .collect();
        let names: Vec<&str> = ["holders", "settled"]
            .into_iter()
            .chain(accounts.iter().map(String::as_str))
            .collect();
        let described = |charge: &Charge| {
            let Charge {
                amount,
                cap,
                if_lost,
                per_second,
                ..
            } = charge;
            let period = charge.period.map_or(0, millis);
            json!({"amount": amount, "cap": cap, "period": period, "if_lost": if_lost, "per_second": per_second})
        };
        call["charges"] = charges.iter().map(described).collect();
        call["lease"] = millis(LEASE).into();
        self.link
            .run(&self.invoke(&BUDGETS, "budgets", &names, &call))
            .await
    }

    async fn read_account(&self, op: &str, account: &str) -> Result<u64, BoxError> {
        let nothing = Charge {
            account: account.to_owned(),
            ..Charge::default()
        };
        self.budgets(&[nothing], json!({"op": op})).await
    }

    async fn settle_once(
        &self,
        id: &str,
        charges: &[Charge],
        mut call: serde_json::Value,
    ) -> Result<(), BoxError> {
        call["id"] = id.into();
        call["answered"] = self.take_answered().into();
        self.budgets::<()>(charges, call).await?;
        self.answered.lock().push(id.to_owned());
        Ok(())
    }

    fn take_answered(&self) -> Vec<String> {
        let mut answered = self.answered.lock();
        let left = answered.len().saturating_sub(MAX_ANSWERED_IN_A_CALL);
        answered.split_off(left)
    }

    async fn roster<T: redis::FromRedisValue>(
        &self,
        call: serde_json::Value,
    ) -> Result<T, BoxError> {
        self.link
            .run(&self.invoke(
                &ROSTER,
                "fleet",
                &["processes", "circuits", "notices"],
                &call,
            ))
            .await
    }
}

fn millis(duration: Duration) -> u64 {
    duration.min(FOREVER).as_micros().div_ceil(1_000) as u64
}

#[async_trait]
impl Store for RedisStore {
    fn identity(&self) -> Option<String> {
        Some(format!("{}:{}", self.url_fingerprint, self.prefix))
    }

    async fn heartbeat(&self, process: &str) -> Result<u32, BoxError> {
        let beat = json!({"op": "heartbeat", "process": process});
        if !self.has_held.load(Relaxed) {
            return self.roster(beat).await;
        }
        // The holds are in another hash slot than the roster.
        let both =
            futures_util::future::try_join(self.roster(beat.clone()), self.budgets(&[], beat));
        let (processes, ()) = both.await?;
        Ok(processes)
    }

    async fn reserve(&self, claim: &Claim) -> Result<Admission, BoxError> {
        let (admission, _) = self.reserve_and_read(claim).await?;
        Ok(admission)
    }

    async fn reserve_and_read(&self, claim: &Claim) -> Result<(Admission, Levels), BoxError> {
        let call = json!({"op": "reserve", "cost": claim.cost, "max_wait": claim.max_wait.as_millis() as u64});
        let (answer, wait, levels): (String, u64, Levels) = self.limits(claim, call).await?;
        let wait = Duration::from_millis(wait);
        let admission = match &*answer {
            "now" => Admission::Now,
            "reserved" => Admission::Reserved(wait),
            "paused" => Admission::Paused(wait),
            _ => Admission::Busy(wait),
        };
        Ok((admission, levels))
    }

    async fn renew(&self, claim: &Claim) -> Result<(), BoxError> {
        self.limits(claim, json!({"op": "renew"})).await
    }

    async fn settle(&self, settlement: &Settlement) -> Result<(), BoxError> {
        let Settlement {
            claim,
            refund,
            reported,
            pause,
            succeeded,
        } = settlement;
        self.limits(claim, json!({"op": "settle", "refund": refund, "reported": reported, "pause": pause.map_or(0, millis), "succeeded": succeeded})).await
    }

    async fn announce(&self, notice: &Notice) -> Result<(), BoxError> {
        let key = notice.target.store_key();
        let text = serde_json::to_string(notice)?;
        self.roster(json!({"op": "announce", "key": key, "notice": text, "open_for": millis(notice.open_for)})).await
    }

    async fn open_circuits(&self) -> Result<Vec<Notice>, BoxError> {
        let open: Vec<(String, u64)> = self.roster(json!({"op": "circuits"})).await?;
        let read = |(text, left): (String, u64)| Notice::stored(&text, Duration::from_millis(left));
        Ok(open.into_iter().filter_map(read).collect())
    }

    async fn hold(&self, id: &str, charges: &[Charge]) -> Result<Option<usize>, BoxError> {
        self.has_held.store(true, Relaxed);
        let call = json!({"op": "hold", "id": id, "process": process_of(id)});
        self.budgets(charges, call).await
    }

    async fn spend(&self, id: &str, charges: &[Charge], used: &[u64]) -> Result<(), BoxError> {
        self.settle_once(id, charges, json!({"op": "spend", "used": used}))
            .await
    }

    async fn correct(
        &self,
        id: &str,
        charge: &Charge,
        ago: Duration,
        used: u64,
    ) -> Result<(), BoxError> {
        let call = json!({"op": "correct", "used": [used], "ago": millis(ago)});
        self.settle_once(id, std::slice::from_ref(charge), call)
            .await
    }

    async fn spent(&self, account: &str) -> Result<u64, BoxError> {
        self.read_account("spent", account).await
    }

    async fn settled(&self, account: &str) -> Result<u64, BoxError> {
        self.read_account("settled", account).await
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore")
            .field("prefix", &self.prefix)
            .finish_non_exhaustive()
    }
}
