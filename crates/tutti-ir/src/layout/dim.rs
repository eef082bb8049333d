//! How one dimension of a tile is shared out.

/// Whose number a digit is a field of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    /// Registers that one access moves together. Only a dimension's lowest digit is such.
    Vector,
    Register,
    /// The thread's number, divided by this power of two. Its low bits are the lane, the rest the warp.
    Thread(u32),
    /// The offset into a shared buffer, in elements, divided by this.
    Offset(u32),
}

impl Unit {
    pub fn is_register(self) -> bool {
        matches!(self, Unit::Vector | Unit::Register)
    }

    /// The unit of the digit that goes on where one of this unit and `radix` ends.
    pub(super) fn after(self, radix: u32) -> Unit {
        match self {
            Unit::Vector | Unit::Register => self,
            Unit::Thread(stride) => Unit::Thread(stride.saturating_mul(radix)),
            Unit::Offset(stride) => Unit::Offset(stride.saturating_mul(radix)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digit {
    pub unit: Unit,
    /// How many values it takes. For a thread's digit that is a power of two.
    pub radix: u32,
}

impl Digit {
    pub fn new(unit: Unit, radix: u32) -> Digit {
        Digit { unit, radix }
    }

    /// The bits of a thread's number that it is made of.
    pub fn thread_bits(self) -> u32 {
        if let Unit::Thread(stride) = self.unit { (self.radix - 1) * stride } else { 0 }
    }

    /// Its lowest `radix` values, and the digit that counts those.
    pub(super) fn split(self, radix: u32) -> (Digit, Digit) {
        (Digit { radix, ..self }, Digit::new(self.unit.after(radix), self.radix.div_ceil(radix)))
    }
}

/// A thread holds some positions of the dimension, its *slots*, which are counted in rising order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dim {
    /// The length of a whole tile. Positions from here on are padding, and may hold anything.
    pub length: u32,
    /// The least significant first.
    digits: Vec<Digit>,
}

impl Dim {
    pub const UNIT: Dim = Dim { length: 1, digits: vec![] };

    /// Digits come least significant first. Those that continue each other are merged.
    pub fn new(length: u32, digits: impl IntoIterator<Item = Digit>) -> Dim {
        let mut merged: Vec<Digit> = vec![];
        for mut digit in digits.into_iter().filter(|digit| digit.radix > 1) {
            let follows = merged.last().map(|last| last.unit.after(last.radix));
            if digit.unit == Unit::Vector && follows.is_some_and(|unit| unit != Unit::Vector) {
                digit.unit = Unit::Register;
            }
            match merged.last_mut().filter(|_| follows == Some(digit.unit)) {
                Some(last) => last.radix = last.radix.saturating_mul(digit.radix),
                None => merged.push(digit),
            }
        }
        Dim { length, digits: merged }
    }

    /// Vectors dealt out to `threads` threads whose numbers are `stride` apart, round after round.
    pub fn blocked(length: u32, vector: u32, threads: u32, stride: u32) -> Dim {
        let digits = [
            Digit::new(Unit::Vector, vector),
            Digit::new(Unit::Thread(stride), threads),
            Digit::new(Unit::Register, length.div_ceil(vector * threads)),
        ];
        Dim::new(length, digits)
    }

    /// Each thread holds every position.
    pub fn in_registers(length: u32) -> Dim {
        Dim::blocked(length, 1, 1, 1)
    }

    /// The least significant first.
    pub fn digits(&self) -> &[Digit] {
        &self.digits
    }

    /// Each digit, with what one step of it adds to the position.
    pub fn weighted(&self) -> impl Iterator<Item = (Digit, u32)> + '_ {
        self.digits.iter().scan(1u32, |weight, &digit| {
            Some((digit, std::mem::replace(weight, weight.saturating_mul(digit.radix))))
        })
    }

    /// How many positions the digits can count, padding included.
    pub fn capacity(&self) -> u32 {
        self.digits.iter().fold(1, |product, digit| product.saturating_mul(digit.radix))
    }

    /// How many slots each thread has.
    pub fn held(&self) -> u32 {
        let registers = self.digits.iter().filter(|digit| digit.unit.is_register());
        registers.fold(1, |product, digit| product.saturating_mul(digit.radix))
    }

    /// How many consecutive positions one access may move: a power of two that divides the length.
    pub fn vector(&self) -> u32 {
        let lowest = self.digits.first().filter(|digit| digit.unit == Unit::Vector);
        lowest.map_or(1, |digit| 1 << (digit.radix | self.length).trailing_zeros())
    }

    /// The bits of a thread's number that decide its positions.
    pub fn thread_bits(&self) -> u32 {
        self.digits.iter().fold(0, |bits, digit| bits | digit.thread_bits())
    }

    /// The position of `slot` in `thread`. It is the sum of what each gives with the other at zero.
    pub fn position(&self, thread: u32, mut slot: u32) -> u32 {
        let part = |(digit, weight): (Digit, u32)| {
            let number = match digit.unit {
                Unit::Thread(stride) => thread / stride,
                Unit::Vector | Unit::Register => {
                    let rest = slot / digit.radix;
                    std::mem::replace(&mut slot, rest)
                }
                Unit::Offset(_) => 0,
            };
            number % digit.radix * weight
        };
        self.weighted().map(part).sum()
    }

    /// Whether `slot` is padding in some thread.
    pub fn is_padded(&self, slot: u32) -> bool {
        self.position(u32::MAX, slot) >= self.length
    }

    /// A dimension with one position for each value of the thread bits of this one that are in `bits`,
    /// which must be all bits from some one up. What is left of a reduction has this form.
    pub fn over_threads(&self, bits: u32) -> Dim {
        let kept =
            self.digits.iter().map(|digit| digit.thread_bits() & bits).filter(|&own| own != 0);
        let digit =
            |own: u32| Digit::new(Unit::Thread(1 << own.trailing_zeros()), 1 << own.count_ones());
        Dim::new(1 << (self.thread_bits() & bits).count_ones(), kept.map(digit))
    }
}
