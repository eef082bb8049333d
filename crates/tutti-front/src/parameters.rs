//! A kernel's parameter list, and the file's constants.

use tutti_abi::{Access, DType, Number, Scalar, ScalarRole, Size, Tensor};
use tutti_ir::{EntityRef, OpKind, TensorId, Type};
use tutti_syntax::Kind;
use tutti_syntax::ast::{Expr, ExprKind, Parameter};

use crate::Definition;
use crate::builder::{Front, Outcome};
use crate::value::{Loss, Val};

const FORMS: &str =
    "write `In[T, N]`, `Out[T, N]`, `InOut[T, N]`, `Symm[T, N]`, a dtype such as `f32`, or `Const`";

/// The names that a kernel's parameter list leaves to be bound.
#[derive(Debug, Default, PartialEq)]
pub struct Names {
    /// Each parameter whose dtype is generic, with the name of that dtype.
    pub generics: Vec<(String, String)>,
    pub constants: Vec<String>,
    /// The parameters that have defaults.
    pub defaulted: Vec<String>,
}

impl Definition<'_> {
    pub fn names(self) -> Names {
        let mut names = Names::default();
        for parameter in &self.function.parameters {
            let name = parameter.name.text.clone();
            names.defaulted.extend(parameter.default.as_ref().map(|_| name.clone()));
            match parameter.annotation.as_ref().map(|annotation| &annotation.kind) {
                Some(ExprKind::Name(word)) if word == "Const" => names.constants.push(name),
                Some(ExprKind::Subscript(_, items))
                    if let Some(ExprKind::Name(dtype)) = items.first().map(|item| &item.kind) =>
                {
                    names.generics.push((name, dtype.clone()));
                }
                _ => {}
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

impl<'a> Front<'a> {
    /// Builds the signature, and puts its names in scope.
    pub fn parameters(&mut self) {
        self.file_constants();
        let parameters = &self.definition.function.parameters;
        // Shapes may name constants and scalars that come later, and a scalar's dtype may be generic.
        let stage = |parameter: &&Parameter| match parameter
            .annotation
            .as_ref()
            .map(|annotation| &annotation.kind)
        {
            Some(ExprKind::Name(word)) if word == "Const" => 0,
            Some(ExprKind::Subscript(..)) => 2,
            _ => 1,
        };
        let mut ordered: Vec<&'a Parameter> = parameters.iter().collect();
        ordered.sort_by_key(stage);
        for parameter in ordered {
            let val = self.parameter(parameter).unwrap_or_else(|stop| {
                self.report(stop);
                Val::Lost(Loss::Reported)
            });
            if self.scope.insert(&parameter.name.text, val).is_some() {
                self.span = parameter.name.span;
                let message =
                    format!("`{}` names two things in this parameter list", parameter.name.text);
                self.report(self.error(Kind::Name, message, "rename one of them"));
            }
        }
    }

    fn file_constants(&mut self) {
        let module = self.definition.module;
        for (index, function) in module.functions.iter().enumerate() {
            let name = &function.name;
            if module.functions[..index].iter().any(|earlier| {
                earlier.name.text == name.text && earlier.is_kernel == function.is_kernel
            }) {
                self.span = name.span;
                self.report(self.error(
                    Kind::Name,
                    format!("`{}` is defined twice", name.text),
                    "rename one of them",
                ));
            } else if !function.is_kernel {
                self.globals.insert(&name.text, Val::Function(function));
            }
        }
        for (name, expr) in &module.constants {
            let val = self.named_value(&name.text, expr).unwrap_or_else(|stop| {
                self.report(stop);
                Val::Lost(Loss::Reported)
            });
            self.globals.insert(&name.text, val);
        }
    }

    fn parameter(&mut self, parameter: &'a Parameter) -> Outcome<Val<'a>> {
        let name = &parameter.name.text;
        self.span = parameter.name.span;
        let Some(annotation) = &parameter.annotation else {
            return Err(self.error(
                Kind::Type,
                format!("the parameter `{name}` has no type"),
                FORMS,
            ));
        };
        match &annotation.kind {
            ExprKind::Name(word) if word == "Const" => {
                match (self.bindings.get(name), &parameter.default) {
                    (Some(text), _) => Ok(Val::from_text(text)),
                    (None, Some(default)) => self.named_value(name, default),
                    (None, None) => Err(self.error(
                        Kind::Value,
                        format!("the constant `{name}` has no value"),
                        format!("pass `--set {name}=...`"),
                    )),
                }
            }
            ExprKind::Subscript(form, items) => self.tensor_parameter(parameter, form, items),
            _ => self.scalar_parameter(parameter, annotation),
        }
    }

    fn scalar_parameter(
        &mut self,
        parameter: &'a Parameter,
        annotation: &'a Expr,
    ) -> Outcome<Val<'a>> {
        self.span = annotation.span;
        let generic = |word: &String| {
            self.definition.names().generics.iter().any(|(_, generic)| generic == word)
        };
        if let ExprKind::Name(word) = &annotation.kind
            && word.parse::<DType>().is_err()
            && !generic(word)
            && self.find(word).is_none()
        {
            return Err(self.error(Kind::Type, format!("`{word}` is not a parameter type"), FORMS));
        }
        let dtype = self.declared_dtype(annotation)?;
        let default = parameter
            .default
            .as_ref()
            .map(|default| self.scalar_default(default, dtype))
            .transpose()?;
        let index = self.new_scalar(&parameter.name.text, dtype, ScalarRole::Parameter(default));

        let value = self.pure(OpKind::Scalar(index), &[], Type::scalar(dtype.carried()));
        Ok(Val::Tile(self.convert(value, dtype)))
    }

    fn scalar_default(&mut self, default: &'a Expr, dtype: DType) -> Outcome<Number> {
        let val = self.expr(default)?;
        let number = match val {
            Val::Bool(value) => Some(Number::Int(value.into())),
            Val::Int(value) => Some(Number::Int(value)),
            Val::Float(value) => Some(Number::Float(value)),
            _ => None,
        };
        let number = number.filter(|number| number.to_word(dtype).is_some());
        number.ok_or_else(|| {
            self.expected(
                &format!("a default that fits {dtype}"),
                &val,
                "change the default or the dtype",
            )
        })
    }

    fn new_scalar(&mut self, name: &str, dtype: DType, role: ScalarRole) -> u32 {
        let scalars = &mut self.kernel.signature.scalars;
        scalars.push(Scalar { name: name.into(), dtype, role, agreed: false });
        scalars.len() as u32 - 1
    }

    fn tensor_parameter(
        &mut self,
        parameter: &'a Parameter,
        form: &Expr,
        items: &'a [Expr],
    ) -> Outcome<Val<'a>> {
        self.span = form.span;
        let access = match &form.kind {
            ExprKind::Name(word) => word.parse().ok().filter(|access| *access != Access::Scratch),
            _ => None,
        };
        // Dimensions come first, so that a mistake here does not leave them undefined in the body.
        let declared: Vec<Outcome<()>> =
            items.iter().skip(1).map(|item| self.declare_dimensions(item)).collect();
        declared.into_iter().collect::<Outcome<()>>()?;
        self.span = form.span;
        let (Some(access), [dtype, dimensions @ ..]) = (access, items) else {
            return Err(self.error(Kind::Type, "this is not a kind of tensor", FORMS));
        };
        let dtype = self.declared_dtype(dtype)?;
        let shape = dimensions
            .iter()
            .map(|item| self.expr(item).and_then(|val| self.dimension(&val)))
            .collect::<Outcome<_>>()?;
        if let Some(default) = &parameter.default {
            self.span = default.span;
            return Err(self.error(Kind::Type, "a tensor cannot have a default", "remove it"));
        }
        let id = TensorId::new(self.kernel.signature.tensors.len());
        let is_world = |item: &Expr| matches!(&item.kind, ExprKind::Name(name) if name == "world");
        let over_ranks = (0..).zip(dimensions).filter(|(_, item)| is_world(item));
        self.kernel.over_ranks.extend(over_ranks.map(|(axis, _)| (id, axis)));
        self.new_tensor(Tensor { name: parameter.name.text.clone(), access, dtype, shape })
    }

    pub fn new_tensor(&mut self, tensor: Tensor) -> Outcome<Val<'a>> {
        self.allow_another_tensor()?;
        self.allow_axes(tensor.shape.len())?;
        let tensors = &mut self.kernel.signature.tensors;
        tensors.push(tensor);
        Ok(Val::Tensor(TensorId::new(tensors.len() - 1), None))
    }

    /// The dtype that `expr` names. An unknown name is a generic one, and enters the scope.
    fn declared_dtype(&mut self, expr: &'a Expr) -> Outcome<DType> {
        self.span = expr.span;
        if let ExprKind::Name(name) = &expr.kind
            && name.parse::<DType>().is_err()
            && !self.is_declared(name)
        {
            let bound = self.bindings.get(name).map(|text| (text, text.parse().ok()));
            self.scope.insert(
                name,
                bound.and_then(|(_, dtype)| dtype).map_or(Val::Lost(Loss::Reported), Val::DType),
            );

            let help = format!("pass `--set {name}=` with one of {}", DType::listed());
            match bound {
                None => {
                    return Err(self.error(
                        Kind::Value,
                        format!("the generic dtype `{name}` has no value"),
                        help,
                    ));
                }
                Some((text, None)) => {
                    return Err(self.error(Kind::Value, format!("`{text}` is not a dtype"), help));
                }
                Some(_) => {}
            }
        }
        let val = self.expr(expr)?;
        self.dtype(&val)
    }

    fn is_declared(&self, name: &str) -> bool {
        self.scope.contains_key(name) || self.globals.contains_key(name)
    }

    /// Makes a dimension of each unknown name in `expr`.
    fn declare_dimensions(&mut self, expr: &'a Expr) -> Outcome<()> {
        match &expr.kind {
            ExprKind::Name(name)
                if !self.is_declared(name) && !["world", "rank"].contains(&name.as_str()) =>
            {
                self.span = expr.span;
                let known = self
                    .specialised
                    .contains(name)
                    .then(|| self.bound_dimension(name))
                    .transpose()?;
                let index = self.new_scalar(
                    name,
                    DType::I64,
                    known.map_or(ScalarRole::Dimension, ScalarRole::Specialised),
                );
                self.scope.insert(name, known.map_or(Size::Scalar(index), Size::Const).into());
                Ok(())
            }
            ExprKind::Binary(_, a, b) => {
                self.declare_dimensions(a).and_then(|()| self.declare_dimensions(b))
            }
            _ => Ok(()),
        }
    }
}
