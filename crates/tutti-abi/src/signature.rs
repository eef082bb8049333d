//! A kernel's parameters, and the checks that a call's sizes go through.

mod infer;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use crate::{Assertion, DType, Formula, Number, Print, Scalar, SignatureError, Size};

/// Whose memory a tensor is, and what the kernel may do with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, EnumString)]
pub enum Access {
    In,
    Out,
    InOut,
    Symm,
    /// Symmetric memory that the runtime owns: a `symm(...)` in the source.
    Scratch,
    /// Memory that the runtime owns, and that only this rank touches.
    Local,
    /// No memory, but a tensor map for TMA. It has the name of the tensor that it describes, and its box as its shape.
    Map,
}

impl Access {
    pub fn is_symmetric(self) -> bool {
        matches!(self, Self::Symm | Self::Scratch)
    }

    /// Whether the runtime owns it, so that it holds nothing when a call begins.
    pub fn is_scratch(self) -> bool {
        matches!(self, Self::Scratch | Self::Local)
    }

    pub fn is_writable(self) -> bool {
        self != Self::In
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tensor {
    pub name: String,
    pub access: Access,
    pub dtype: DType,
    pub shape: Vec<Size>,
}

impl Tensor {
    /// Its name without the number that tells scratch sites apart.
    pub fn source_name(&self) -> &str {
        self.name.split('.').next().unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub scalars: Vec<Scalar>,
    pub tensors: Vec<Tensor>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub assertions: Vec<Assertion>,
    /// What a program's plans tell calls apart by, beside their size.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cuts: Vec<Cut>,
    /// Whether it makes atomics on other ranks' memory, which not every link carries.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub peer_atomics: bool,
    /// The entry point of each variant, unless that is [`ENTRY`](crate::ENTRY).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entry: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prints: Vec<Print>,
    /// The digests of the variants in which no block waits for another, so that their grids need not be resident.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wait_free: Vec<String>,
}

/// The lengths at which a dimension passes from one range to the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cut {
    /// The dimension's position among the scalars.
    pub scalar: usize,
    /// In rising order. The first range, from zero, is not listed.
    pub from: Vec<u64>,
}

/// No tensor comes near this, and sums of such sizes still fit an `i64`.
const MAX_BYTES: u64 = 1 << 56;

impl Signature {
    pub fn entry(&self) -> &str {
        self.entry.as_deref().unwrap_or(crate::ENTRY)
    }

    /// The launch words of the scalars. `value` gives each by name; defaults fill the rest.
    pub fn bind(&self, value: impl Fn(&str) -> Option<Number>) -> Result<Vec<u64>, SignatureError> {
        self.scalars.iter().map(|scalar| scalar.bind(value(&scalar.name))).collect()
    }

    /// The same from values by name.
    pub fn words(&self, given: &BTreeMap<String, Number>) -> Result<Vec<u64>, SignatureError> {
        self.bind(|name| given.get(name).copied())
    }

    /// The value of `size`, given the scalars' launch words.
    #[inline]
    pub fn evaluate(&self, size: &Size, words: &[u64]) -> Option<i64> {
        size.evaluate(&|index| {
            self.scalars.get(index)?.dtype.integer(*words.get(index)?).try_into().ok()
        })
    }

    /// The shape of `tensor`, given the scalars' launch words.
    pub fn shape(&self, tensor: &Tensor, words: &[u64]) -> Result<Vec<u64>, SignatureError> {
        self.lengths(tensor, words).collect()
    }

    /// The same, an axis at a time.
    pub fn lengths(
        &self,
        tensor: &Tensor,
        words: &[u64],
    ) -> impl Iterator<Item = Result<u64, SignatureError>> {
        let mut bytes = u64::from(tensor.dtype.bytes());
        let length = move |size: &Size| {
            let length = self.evaluate(size, words).and_then(|length| u64::try_from(length).ok());
            bytes = bytes.saturating_mul(length.unwrap_or(u64::MAX).max(1));
            length.filter(|_| bytes <= MAX_BYTES).ok_or_else(|| SignatureError::BadSize {
                tensor: tensor.name.clone(),
                size: size.show(&self.scalars),
            })
        };
        tensor.shape.iter().map(length)
    }

    /// The size of `tensor` when it is dense.
    #[inline]
    pub fn bytes(&self, tensor: &Tensor, words: &[u64]) -> Result<u64, SignatureError> {
        Ok(self.lengths(tensor, words).product::<Result<u64, _>>()?
            * u64::from(tensor.dtype.bytes()))
    }

    /// The declared shape of `tensor`, as in `[M, H]`.
    pub fn show_shape(&self, tensor: &Tensor) -> String {
        let sizes: Vec<String> = tensor.shape.iter().map(|size| size.show(&self.scalars)).collect();
        format!("[{}]", sizes.join(", "))
    }

    /// The first assertion that refuses these launch words on `rank`. One that reads only what ranks
    /// agree on is judged for them all, so that none launches alone.
    #[inline]
    pub fn refusal(&self, words: &[u64], rank: u32, world: u32) -> Option<&Assertion> {
        let fails = |formula: &Formula| {
            let agreed = |index: usize| self.scalars.get(index).is_some_and(|scalar| scalar.agreed);
            let shared = formula.reads_rank() && formula.scalars().all(agreed);
            let mut ranks = if shared { 0..world } else { rank..rank + 1 };
            ranks.any(|rank| formula.evaluate(words, rank) != Some(1))
        };
        self.assertions.iter().find(|assertion| assertion.precondition.as_ref().is_some_and(fails))
    }

    /// Whether no assertion refuses a call in which every rank passes these launch words.
    pub fn admits(&self, words: &[u64], world: u32) -> bool {
        (0..world).all(|rank| self.refusal(words, rank, world).is_none())
    }

    /// The scalars that `assertion` reads, each as in `N=5`.
    pub fn show_read(&self, assertion: &Assertion, words: &[u64]) -> Vec<String> {
        let read: Vec<usize> = assertion.precondition.iter().flat_map(Formula::scalars).collect();
        let all = self.scalars.iter().zip(words).enumerate();
        all.filter(|(index, _)| read.contains(index))
            .map(|(_, (scalar, &word))| scalar.show(word))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ScalarRole, SizeOp};

    fn gathered() -> Signature {
        let tensor = |name: &str, size| Tensor {
            name: name.into(),
            access: Access::In,
            dtype: DType::F32,
            shape: vec![size],
        };
        Signature {
            scalars: vec![Scalar {
                name: "N".into(),
                dtype: DType::I64,
                role: ScalarRole::Dimension,
                agreed: true,
            }],
            tensors: vec![
                tensor("all", Size::binary(SizeOp::Mul, Size::Const(3), Size::Scalar(0))),
                tensor("own", Size::Scalar(0)),
            ],
            ..Signature::default()
        }
    }

    #[test]
    fn a_dimension_is_inferred_through_an_expression() {
        let signature = gathered();
        let mut values = [None];
        signature.infer(&[(&signature.tensors[0], &[21])], &mut values).unwrap();
        assert_eq!(values, [Some(7)]);
    }

    #[test]
    fn shapes_that_disagree_name_the_tensor() {
        let signature = gathered();
        let error = signature
            .infer(&[(&signature.tensors[0], &[20]), (&signature.tensors[1], &[7])], &mut [None]);
        assert_eq!(
            error.unwrap_err().to_string(),
            "`all` has shape [20], but the kernel declares [(3 * N)] with N=7"
        );
    }

    #[test]
    fn negative_and_huge_dimensions_are_refused() {
        let signature = gathered();
        assert!(matches!(
            signature.bind(|_| Some(Number::Int(-1))),
            Err(SignatureError::OutOfRange { .. })
        ));
        let words = signature.bind(|_| Some(Number::Int(1 << 60))).unwrap();
        assert!(matches!(
            signature.bytes(&signature.tensors[0], &words),
            Err(SignatureError::BadSize { .. })
        ));
    }
}
