//! A kernel's parameters, and the checks that a call's sizes go through.

mod infer;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use crate::{Assertion, DType, Number, Size};

/// Whose memory a tensor is, and what the kernel may do with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, EnumString)]
pub enum Access {
    In,
    Out,
    InOut,
    Symm,
    /// Symmetric memory that the runtime owns: a `symm(...)` in the source.
    Scratch,
}

impl Access {
    pub fn is_symmetric(self) -> bool {
        matches!(self, Self::Symm | Self::Scratch)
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScalarRole {
    /// A named dimension, given at each call.
    Dimension,
    /// A named dimension that the code was compiled for.
    Specialised(i64),
    /// A scalar parameter, with its default.
    Parameter(Option<Number>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scalar {
    pub name: String,
    pub dtype: DType,
    pub role: ScalarRole,
    /// Whether every rank must pass the same value. Only these may choose a variant or a grid.
    pub agreed: bool,
}

impl Scalar {
    pub fn specialised(&self) -> Option<i64> {
        match self.role {
            ScalarRole::Specialised(value) => Some(value),
            _ => None,
        }
    }

    /// Its launch word, from the value that is `given` or else from its default.
    #[inline]
    pub fn bind(&self, given: Option<Number>) -> Result<u64, SignatureError> {
        let name = || self.name.clone();
        let value = match (self.role, given) {
            (ScalarRole::Specialised(compiled), Some(value))
                if value != Number::Int(compiled.into()) =>
            {
                return Err(SignatureError::Specialised { name: name(), compiled, value });
            }
            (ScalarRole::Specialised(compiled), _) => Number::Int(compiled.into()),
            (_, Some(value)) | (ScalarRole::Parameter(Some(value)), None) => value,
            (_, None) => return Err(SignatureError::Missing(name())),
        };
        let word =
            value.to_word(self.dtype).filter(|_| !self.is_dimension() || value.as_f64() >= 0.0);
        word.ok_or_else(|| {
            let expected = if self.is_dimension() {
                "a dimension".into()
            } else {
                format!("of type {}", self.dtype)
            };
            SignatureError::OutOfRange { name: name(), expected, value }
        })
    }

    /// Its name and the value of its launch word, as in `N=5`.
    pub fn show(&self, word: u64) -> String {
        match self.dtype {
            DType::F32 => format!("{}={}", self.name, f32::from_bits(word as u32)),
            dtype if dtype.is_float() => format!("{}={}", self.name, f64::from_bits(word)),
            dtype => format!("{}={}", self.name, dtype.integer(word)),
        }
    }

    pub fn is_dimension(&self) -> bool {
        !matches!(self.role, ScalarRole::Parameter(_))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub scalars: Vec<Scalar>,
    pub tensors: Vec<Tensor>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub assertions: Vec<Assertion>,
}

/// Why a call's sizes or scalars do not fit a signature.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SignatureError {
    #[error("`{0}` has no value")]
    Missing(String),
    #[error("`{name}` is {expected}, which cannot be {value}")]
    OutOfRange { name: String, expected: String, value: Number },
    #[error("the kernel was compiled for {name}={compiled}, not {value}")]
    Specialised { name: String, compiled: i64, value: Number },
    #[error("an axis of `{tensor}`, {size}, is negative or too large for these sizes")]
    BadSize { tensor: String, size: String },
    #[error("`{tensor}` has shape {found:?}, but the kernel declares {declared}{known}")]
    Shape { tensor: String, found: Vec<u64>, declared: String, known: String },
}

/// No tensor comes near this, and sums of such sizes still fit an `i64`.
const MAX_BYTES: u64 = 1 << 56;

impl Signature {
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
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SizeOp;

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
            assertions: vec![],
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
