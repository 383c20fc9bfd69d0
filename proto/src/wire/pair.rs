//! A pair's words, in their gRPC form.

use std::time::Duration;

use picket_core::pair::{News, Progress, Turns, Word};
use tonic::Status;

use super::nanos;
use crate::v1::{self, pair_word as wire};

impl From<Word> for v1::PairWord {
    fn from(Word { sent, echo, turns, origin_age, news }: Word) -> Self {
        let (absence, progress) = news.progress.unzip();
        Self {
            sent: Some(sent.into()),
            echo: echo.map(Into::into),
            turns: turns.map(|Turns { preferred, wait, turn, gap }| wire::Turns {
                preferred: preferred.into(),
                wait: nanos(wait),
                turn: nanos(turn),
                gap: nanos(gap),
            }),
            origin_age: nanos(origin_age),
            boot_id: news.boot_id,
            stopping: news.stopping,
            lacks: news.lacks,
            alone_by_word: news.alone_by_word,
            absence: absence.unwrap_or_default(),
            progress: progress.map(|progress| match progress {
                Progress::Described(text) => wire::Progress::Described(text),
                Progress::Invited(text) => wire::Progress::Invited(text),
                Progress::Joined => wire::Progress::Joined(wire::Done {}),
                Progress::CaughtUp => wire::Progress::CaughtUp(wire::Done {}),
            }),
        }
    }
}

impl TryFrom<v1::PairWord> for Word {
    type Error = Status;

    fn try_from(word: v1::PairWord) -> Result<Self, Status> {
        let turns = word.turns.and_then(|wire::Turns { preferred, wait, turn, gap }| {
            let [wait, turn, gap] = [wait, turn, gap].map(Duration::from_nanos);
            Some(Turns { preferred: preferred.parse().ok()?, wait, turn, gap })
        });
        let progress = word.progress.map(|progress| match progress {
            wire::Progress::Described(text) => Progress::Described(text),
            wire::Progress::Invited(text) => Progress::Invited(text),
            wire::Progress::Joined(_) => Progress::Joined,
            wire::Progress::CaughtUp(_) => Progress::CaughtUp,
        });
        Ok(Self {
            sent: word.sent.ok_or_else(|| Status::invalid_argument("a word has no stamp"))?.into(),
            echo: word.echo.map(Into::into),
            turns,
            origin_age: Duration::from_nanos(word.origin_age),
            news: News {
                boot_id: word.boot_id,
                stopping: word.stopping,
                lacks: word.lacks,
                alone_by_word: word.alone_by_word,
                progress: progress.map(|progress| (word.absence, progress)),
            },
        })
    }
}
