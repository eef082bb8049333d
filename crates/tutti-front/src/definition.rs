//! What the front end is given: a kernel's definition, and values for the names that it leaves open.

use std::collections::BTreeMap;

use tutti_abi::DType;
use tutti_syntax::Source;
use tutti_syntax::ast::{Expr, ExprKind, Function, Module, Parameter};

/// Values by name, as text: generic dtypes, `Const` parameters, tunables and dimensions.
/// A dimension's value is used only if the kernel must be specialised on it.
pub type Bindings = BTreeMap<String, String>;

/// One kernel of a parsed file.
#[derive(Clone, Copy)]
pub struct Definition<'a> {
    pub source: &'a Source,
    pub module: &'a Module,
    pub function: &'a Function,
}

/// The names that a kernel's parameter list leaves to be bound.
#[derive(Debug, Default, PartialEq)]
pub struct Names {
    /// Each parameter whose dtype is generic, with the name of that dtype.
    pub generics: Vec<(String, String)>,
    pub constants: Vec<String>,
    /// The parameters that have defaults.
    pub defaulted: Vec<String>,
}

/// What a parameter's annotation makes it.
pub enum Form<'a> {
    Constant,
    Scalar(&'a Expr),
    /// `access[dtype, dimensions...]`
    Tensor {
        access: &'a Expr,
        items: &'a [Expr],
    },
}

impl<'a> Form<'a> {
    pub fn of(parameter: &'a Parameter) -> Option<Self> {
        let annotation = parameter.annotation.as_ref()?;
        Some(match &annotation.kind {
            ExprKind::Name(word) if word == "Const" => Form::Constant,
            ExprKind::Subscript(access, items) => Form::Tensor { access, items },
            _ => Form::Scalar(annotation),
        })
    }
}

impl Definition<'_> {
    pub fn names(self) -> Names {
        let mut names = Names::default();
        for parameter in &self.function.parameters {
            let name = parameter.name.text.clone();
            names.defaulted.extend(parameter.default.as_ref().map(|_| name.clone()));
            match Form::of(parameter) {
                Some(Form::Constant) => names.constants.push(name),
                Some(Form::Tensor { items, .. }) => {
                    let dtype = items.first().and_then(Expr::as_name);
                    names.generics.extend(dtype.map(|dtype| (name, dtype.into())));
                }
                Some(Form::Scalar(_)) | None => {}
            }
        }
        let is_defined = |word: &String| {
            names.constants.contains(word)
                || self.module.constants.iter().any(|(name, _)| name.text == *word)
        };
        names.generics.retain(|(_, dtype)| dtype.parse::<DType>().is_err() && !is_defined(dtype));
        names
    }
}
