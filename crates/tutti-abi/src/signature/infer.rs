//! A call's dimensions, from the shapes of its tensors.

use super::{MAX_BYTES, Signature, Tensor};
use crate::{SignatureError, Size};

/// If `size` has one unknown scalar and grows with it: that scalar, and its least value at which
/// `size` reaches `length`.
fn solve(size: &Size, length: u64, values: &[Option<i64>]) -> Option<(usize, i64)> {
    if let Size::Scalar(index) = *size {
        return values[index as usize]
            .is_none()
            .then_some((index as usize, length.min(MAX_BYTES) as i64));
    }
    let unknown = size.scalars().into_iter().find(|&index| values[index].is_none())?;
    let at = |guess: i64| {
        size.evaluate(&|index| if index == unknown { Some(guess) } else { values[index] })
    };
    at(0)?;
    let (mut low, mut high) = (0, MAX_BYTES as i64);
    while low < high {
        let middle = low + (high - low) / 2;
        if at(middle).is_some_and(|value| i128::from(value) < length.into()) {
            low = middle + 1
        } else {
            high = middle
        }
    }
    Some((unknown, low))
}

impl Signature {
    /// Fills the unknown dimensions in `values` from tensors' shapes, and checks those shapes.
    pub fn infer(
        &self,
        shapes: &[(&Tensor, &[u64])],
        values: &mut [Option<i64>],
    ) -> Result<(), SignatureError> {
        let mut axes: Vec<(&Size, u64)> = shapes
            .iter()
            .flat_map(|(tensor, shape)| tensor.shape.iter().zip(shape.iter().copied()))
            .collect();
        // A bare name fixes its value; an expression such as `N // 2` may allow several.
        axes.sort_by_key(|(size, _)| !matches!(size, Size::Scalar(_)));
        while let Some((index, value)) =
            axes.iter().find_map(|&(size, length)| solve(size, length, values))
        {
            values[index] = Some(value);
        }
        for &(tensor, found) in shapes {
            let fits = |(size, &length): (&Size, &u64)| {
                size.evaluate(&|index| values[index])
                    .is_some_and(|value| u64::try_from(value) == Ok(length))
            };
            if tensor.shape.len() != found.len() || !tensor.shape.iter().zip(found).all(fits) {
                return Err(self.shape_error(tensor, found, values));
            }
        }
        Ok(())
    }

    fn shape_error(
        &self,
        tensor: &Tensor,
        found: &[u64],
        values: &[Option<i64>],
    ) -> SignatureError {
        let known: Vec<String> = (tensor.shape.iter().flat_map(Size::scalars))
            .filter_map(|index| Some(format!("{}={}", self.scalars[index].name, values[index]?)))
            .collect();
        SignatureError::Shape {
            tensor: tensor.name.clone(),
            found: found.to_vec(),
            declared: self.show_shape(tensor),
            known: if known.is_empty() {
                String::new()
            } else {
                format!(" with {}", known.join(", "))
            },
        }
    }
}
