//! Following a kind of object through outages, and through its definition being absent.

use std::{collections::BTreeMap, fmt::Debug, pin::pin, sync::Mutex, time::Duration};

use futures_util::StreamExt;
use kube::{
    Api, Resource, ResourceExt,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tokio::{sync::Notify, time::sleep};

use super::{code, connection::WATCH_SECONDS, explain};

/// Bounds the memory that a list takes.
const PAGE: u32 = 100;
const RETRY: Duration = Duration::from_secs(1);
/// When the definition is not installed, or the rights to it are not granted.
const RETRY_ABSENT: Duration = Duration::from_secs(5);

/// Hands over each event, and `None` when the watch breaks. It never returns.
///
/// After a break everything is listed again. A watch could resume, but etcd may have been restored meanwhile, and a
/// watch from a version that is now in the future stays silent.
pub async fn follow<K>(api: Api<K>, mut take: impl FnMut(Option<Event<K>>))
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let mut told = None;
    loop {
        let config = watcher::Config::default().page_size(PAGE).timeout(WATCH_SECONDS);
        let mut events = pin!(watcher::watcher(api.clone(), config));
        let error = loop {
            match events.next().await {
                Some(Ok(event)) => {
                    told.take_if(|_| matches!(event, Event::Apply(_) | Event::Delete(_)));
                    take(Some(event));
                }
                Some(Err(error)) => break error,
                None => break watcher::Error::NoResourceVersion,
            }
        };
        take(None);
        let (code, why) = match error {
            watcher::Error::InitialListFailed(error)
            | watcher::Error::WatchStartFailed(error)
            | watcher::Error::WatchFailed(error) => (code(&error), explain(error)),
            other => (None, other.to_string()),
        };
        match code {
            _ if told.replace(code) == Some(code) => {}
            Some(404) => tracing::info!("{} are not used until deploy/crds is installed", K::plural(&())),
            _ => tracing::warn!("cannot watch {}, and will keep trying: {why}", K::plural(&())),
        }
        sleep(if matches!(code, Some(403 | 404)) { RETRY_ABSENT } else { RETRY }).await;
    }
}

/// Every object of a kind that has few, by UID.
pub struct Copies<K> {
    /// `None` while the watch is broken.
    objects: Mutex<Option<BTreeMap<String, K>>>,
    pub changed: Notify,
}

impl<K> Copies<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    pub fn new() -> Self {
        Self { objects: Mutex::new(None), changed: Notify::new() }
    }

    /// `None` unless the copies are current.
    pub fn read<T>(&self, look: impl FnOnce(&BTreeMap<String, K>) -> T) -> Option<T> {
        self.objects.lock().expect("nothing panics under this lock").as_ref().map(look)
    }

    /// It never returns.
    pub async fn keep(&self, api: Api<K>) {
        let mut listed = BTreeMap::new();
        let take = |event: Option<Event<K>>| {
            let mut objects = self.objects.lock().expect("nothing panics under this lock");
            let key = |object: &K| object.uid().unwrap_or_default();
            match (event, objects.as_mut()) {
                (None | Some(Event::Init), _) => (*objects, listed) = (None, BTreeMap::new()),
                (Some(Event::InitApply(object)), _) => drop(listed.insert(key(&object), slim(object))),
                (Some(Event::InitDone), _) => *objects = Some(std::mem::take(&mut listed)),
                (Some(Event::Apply(object)), Some(objects)) => drop(objects.insert(key(&object), slim(object))),
                (Some(Event::Delete(object)), Some(objects)) => drop(objects.remove(&key(&object))),
                (_, None) => {}
            }
            if objects.is_some() {
                self.changed.notify_one();
            }
        };
        follow(api, take).await;
    }
}

fn slim<K: Resource>(mut object: K) -> K {
    object.meta_mut().managed_fields = None;
    object
}
