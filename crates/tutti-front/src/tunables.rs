//! `tunable(...)`: a value that the tuner picks, by a name that tables can hold.

use tutti_syntax::Kind;

use crate::Tunable;
use crate::builder::{Front, Outcome};
use crate::value::Val;

impl<'a> Front<'a> {
    pub fn tunable(&mut self, options: Vec<Val<'a>>, named: Option<&str>) -> Outcome<Val<'a>> {
        let texts = options
            .iter()
            .map(Val::text)
            .collect::<Option<Vec<_>>>()
            .filter(|texts| !texts.is_empty());
        let Some(texts) = texts else {
            return Err(self.error(
                Kind::Type,
                "`tunable` takes numbers, strings or dtypes known at compile time",
                "write `tunable(1, 2, 4)`",
            ));
        };
        let known = self
            .tunables
            .iter()
            .find(|(span, _)| *span == self.span)
            .map(|(_, tunable)| tunable.name.clone());
        let name = known.unwrap_or_else(|| {
            // Its name is what `--set` and tuning tables call it, so it must be unlike any other there.
            let taken = |name: &str| {
                tutti_ir::Config::NAMES.contains(&name)
                    || self.tunables.iter().any(|(_, tunable)| tunable.name == name)
                    || self.kernel.signature.scalars.iter().any(|scalar| scalar.name == name)
            };
            let (line, column) = self.definition.source.position(self.span);
            let name = named.filter(|name| !taken(name)).map_or_else(
                || format!("{}_{line}_{column}", named.unwrap_or("tunable")),
                String::from,
            );
            self.tunables.push((self.span, Tunable { name: name.clone(), options: texts.clone() }));
            name
        });
        let Some(chosen) = self.bindings.get(&name) else { return Ok(options[0].clone()) };
        let index = texts.iter().position(|text| {
            text == chosen || Some(text) == Val::from_text(chosen).text().as_ref()
        });
        let refuse = || {
            self.error(
                Kind::Value,
                format!("`{name}` cannot be {chosen}"),
                format!("it takes {}", texts.join(", ")),
            )
        };
        index.map(|index| options[index].clone()).ok_or_else(refuse)
    }
}
