//! What a fence agent says of itself, and whether a spec's options fit it.

use roxmltree::{Document, Node, ParsingOptions};

use super::catalogue::{POWER, refusal};

/// Agents paste these into a command line unquoted, so a space in one could add `chassis power off` to a reading.
const ONE_WORD: [&str; 5] = ["ip", "ipaddr", "ipport", "target", "cipher"];

pub struct Metadata {
    /// What the agent calls itself, which shows through a wrapper.
    pub name: Option<String>,
    parameters: Vec<Parameter>,
}

struct Parameter {
    name: String,
    /// The older name of the same option.
    obsoletes: Option<String>,
    required: bool,
    kind: String,
    default: Option<String>,
    choices: Vec<String>,
}

fn elements<'a, 'x>(node: Node<'a, 'x>, name: &'static str) -> impl Iterator<Item = Node<'a, 'x>> {
    node.descendants().filter(move |node| node.has_tag_name(name))
}

fn flag(value: &str) -> Option<bool> {
    match &*value.to_ascii_lowercase() {
        "1" | "yes" | "on" | "true" => Some(true),
        "0" | "no" | "off" | "false" => Some(false),
        _ => None,
    }
}

impl Metadata {
    /// Refuses an agent that cannot prove a machine off.
    pub fn parse(xml: &str) -> Result<Self, String> {
        let options = ParsingOptions { allow_dtd: true, nodes_limit: 10_000, ..ParsingOptions::default() };
        let document = Document::parse_with_options(xml.trim_start(), options)
            .map_err(|_| "its metadata is not XML, so it does not look like a fence agent")?;
        let agent = document.root_element();
        let action = |name| elements(agent, "action").find(|action| action.attribute("name") == Some(name));
        if let Some(missing) = ["status", "off"].into_iter().find(|name| action(name).is_none()) {
            return Err(refusal(&format!("it has no {missing} action"), POWER));
        }
        // Pacemaker knows a fabric agent by these marks, which ask for unfencing.
        if action("on").is_some_and(|on| [on.attribute("automatic"), on.attribute("on_target")].contains(&Some("1"))) {
            return Err(refusal("it fences the fabric and not the power", POWER));
        }
        let parameter = |node: Node<'_, '_>| {
            let content = elements(node, "content").next();
            Some(Parameter {
                name: node.attribute("name")?.to_owned(),
                obsoletes: node.attribute("obsoletes").map(str::to_owned),
                required: node.attribute("required") == Some("1"),
                kind: content.and_then(|content| content.attribute("type")).unwrap_or("string").to_owned(),
                default: content.and_then(|content| content.attribute("default")).map(str::to_owned),
                choices: elements(node, "option")
                    .filter_map(|option| option.attribute("value"))
                    .map(str::to_owned)
                    .collect(),
            })
        };
        let parameters = elements(agent, "parameter").filter_map(parameter).collect();
        Ok(Self { name: agent.attribute("name").map(str::to_owned), parameters })
    }

    /// An option's newest name.
    fn current<'a>(&'a self, parameter: &'a Parameter) -> &'a str {
        &self
            .parameters
            .iter()
            .find(|newer| newer.obsoletes.as_ref() == Some(&parameter.name))
            .unwrap_or(parameter)
            .name
    }

    /// Each option that has a default, with that.
    pub fn defaults(&self) -> impl Iterator<Item = (&str, &str)> {
        self.parameters.iter().filter_map(|parameter| Some((&*parameter.name, parameter.default.as_deref()?)))
    }

    /// Whether a flag is set, by `options` under any of its names, or else by its default.
    pub fn is_set(&self, name: &str, options: &[(&str, &str)]) -> bool {
        let names: Vec<_> = self.parameters.iter().filter(|parameter| self.current(parameter) == name).collect();
        let given = options.iter().find(|(option, _)| names.iter().any(|parameter| parameter.name == *option));
        let value = given.map(|(_, value)| *value).or_else(|| names.iter().find_map(|known| known.default.as_deref()));
        value.is_some_and(|value| value.is_empty() || flag(value) == Some(true))
    }

    /// The lines to give the agent. The errors name no value, since it may be a secret.
    pub fn input(&self, options: &[(&str, &str)]) -> Result<String, String> {
        let (mut input, mut given) = (String::new(), vec!["action"]);
        for (name, value) in options {
            let Some(parameter) = self.parameters.iter().find(|known| known.name.replace('-', "_") == *name) else {
                return Err(format!("it has no option {name}: see its manual page, under STDIN PARAMETERS"));
            };
            if given.contains(&self.current(parameter)) {
                return Err(format!("{} is given under two names: keep one", self.current(parameter)));
            }
            given.push(self.current(parameter));
            if let Some(value) = parameter.spell(value).map_err(|needs| format!("the option {name} needs {needs}"))? {
                if *name == "network_fencing" {
                    return Err(refusal("network_fencing fences the fabric", POWER));
                }
                input += &format!("{}={value}\n", parameter.name);
            }
        }
        let mut needed = self.parameters.iter().filter(|parameter| parameter.required && parameter.default.is_none());
        match needed.find(|parameter| !given.contains(&self.current(parameter))) {
            Some(missing) => Err(format!("it needs the option {}", self.current(missing))),
            None => Ok(input),
        }
    }
}

impl Parameter {
    /// The value as the agent must get it, or `None` to leave the option out.
    fn spell(&self, value: &str) -> Result<Option<String>, String> {
        if self.kind == "boolean" {
            let set = value.is_empty() || flag(value).ok_or("true or false")?;
            // Most agents ask only whether a flag is present, and would take `ssl_insecure=0` for yes.
            let needed = set || self.default.as_deref().and_then(flag) == Some(true);
            return Ok(needed.then(|| u8::from(set).to_string()));
        }
        let known = value.contains("{node}") || self.choices.iter().any(|choice| choice.eq_ignore_ascii_case(value));
        if value.is_empty() {
            Err("a value".into())
        } else if !self.choices.is_empty() && !known {
            Err(format!("one of {}", self.choices.join(", ")))
        } else if self.kind == "integer" && value.parse::<i64>().is_err() {
            Err("a whole number".into())
        } else if ONE_WORD.contains(&&*self.name) && value.contains(char::is_whitespace) {
            Err("a value with no spaces".into())
        } else if value.trim() != value || value.starts_with('"') {
            // The agent strips spaces from the line, and then one pair of quotes from the value.
            Ok(Some(format!("\"{value}\"")))
        } else {
            Ok(Some(value.to_owned()))
        }
    }
}
