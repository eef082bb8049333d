//! `ncclConfig_t`

use std::ffi::{CStr, CString, c_int};

use crate::settings;

/// The positions of the words that start with these fields. The first word is the size.
const MAGIC: usize = 1;
const BLOCKING: usize = 2;
const NETWORK: usize = 4;

/// A copy of the caller's, for a call that may come later.
pub struct Config {
    words: Option<Vec<usize>>,
    _network: Option<CString>,
}

impl Config {
    /// # Safety
    /// `config` is null or such a structure.
    pub unsafe fn keep(config: *const usize) -> Self {
        // SAFETY: the caller vouches for it, and its size is whole words.
        let mut words = unsafe {
            config.as_ref().map(|&bytes| {
                std::slice::from_raw_parts(config, bytes.clamp(8, 4096) / size_of::<usize>())
                    .to_vec()
            })
        };
        let is_set_up = |words: &&mut Vec<usize>| {
            words.get(MAGIC).is_some_and(|&word| word as u32 == 0xcafebeef)
        };
        let name = words.as_mut().filter(is_set_up).and_then(|words| words.get_mut(NETWORK));
        let network = name.filter(|name| **name != 0).map(|name| {
            // SAFETY: the field is null or a string.
            let copy = unsafe { CStr::from_ptr(*name as _) }.to_owned();
            *name = copy.as_ptr() as usize;
            copy
        });
        Self { words, _network: network }
    }

    pub fn pointer(&self) -> *const usize {
        self.words.as_ref().map_or(std::ptr::null(), |words| words.as_ptr())
    }

    /// With no structure, it is `inherited`.
    pub fn blocking(&self, inherited: bool) -> bool {
        let given = |words: &Vec<usize>| words.get(BLOCKING).is_none_or(|&word| word as c_int != 0);
        settings::blocking().unwrap_or(self.words.as_ref().map_or(inherited, given))
    }
}
