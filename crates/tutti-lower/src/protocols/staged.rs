//! Plain data behind a fenced barrier: no byte is wasted, and each exchange costs the barrier.

use super::wire::Wire;

pub struct Staged;

impl Wire for Staged {
    fn is_pulled(&self) -> bool {
        true
    }
}
