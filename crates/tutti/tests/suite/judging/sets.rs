//! Bit sets of one width in one allocation, since the judge makes millions.

#[derive(Clone, Copy)]
pub struct Set(usize);

#[derive(Default)]
pub struct Sets {
    /// The words of each set.
    width: usize,
    words: Vec<u64>,
}

impl Sets {
    /// Forgets all sets. Later ones hold numbers below `limit`.
    pub fn reset(&mut self, limit: usize) {
        self.width = limit.div_ceil(64);
        self.words.clear();
    }

    pub fn empty(&mut self) -> Set {
        let start = self.words.len();
        self.words.resize(start + self.width, 0);
        Set(start)
    }

    pub fn copy(&mut self, set: Set) -> Set {
        let start = self.words.len();
        self.words.extend_from_within(set.0..set.0 + self.width);
        Set(start)
    }

    pub fn insert(&mut self, set: Set, number: usize) {
        self.words[set.0 + number / 64] |= 1 << (number % 64);
    }

    pub fn contains(&self, set: Set, number: usize) -> bool {
        self.words[set.0 + number / 64] & (1 << (number % 64)) != 0
    }

    pub fn extend(&mut self, set: Set, other: Set) {
        for word in 0..self.width {
            self.words[set.0 + word] |= self.words[other.0 + word];
        }
    }

    /// The first number of `set` that is in neither of `others`.
    pub fn first_outside(&self, set: Set, others: [Set; 2]) -> Option<usize> {
        for word in 0..self.width {
            let covered = self.words[others[0].0 + word] | self.words[others[1].0 + word];
            let outside = self.words[set.0 + word] & !covered;
            if outside != 0 {
                return Some(word * 64 + outside.trailing_zeros() as usize);
            }
        }
        None
    }
}
