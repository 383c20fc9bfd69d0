//! What a CIB says of its nodes, fence devices and fencing levels.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use regex_lite::Regex;
use roxmltree::{Document, Node};

pub const HOW_TO_PRINT: &str =
    "print the XML with `cibadmin --query`, `pcs cluster cib` or `crm configure show xml`, and import that";

pub type Pairs = BTreeMap<String, String>;

pub struct Cib {
    pub properties: Pairs,
    /// By name, each with its attributes.
    pub nodes: BTreeMap<String, Pairs>,
    pub devices: Vec<Resource>,
    pub other_resources: Vec<String>,
    /// By index.
    pub levels: Vec<Level>,
    pub has_constraints: bool,
}

pub struct Resource {
    pub id: String,
    pub agent: String,
    pub parameters: Pairs,
    pub is_stopped: bool,
    /// Some of its parameters hold only where or while a rule says so.
    pub has_rules: bool,
}

pub struct Level {
    pub index: u32,
    pub target: Target,
    pub devices: Vec<String>,
}

pub enum Target {
    Name(String),
    Pattern(Regex),
    Attribute(String, String),
}

impl Target {
    pub fn matches(&self, node: &str, attributes: &Pairs) -> bool {
        match self {
            Self::Name(name) => name.eq_ignore_ascii_case(node),
            Self::Pattern(pattern) => pattern.is_match(node),
            Self::Attribute(name, value) => attributes.get(name) == Some(value),
        }
    }
}

pub fn is_true(value: &str) -> bool {
    matches!(&*value.to_lowercase(), "true" | "on" | "yes" | "y" | "1")
}

fn children<'a, 'x>(parent: Node<'a, 'x>, tag: &'static str) -> impl Iterator<Item = Node<'a, 'x>> {
    parent.children().filter(move |child| child.has_tag_name(tag))
}

fn required<'a>(element: Node<'a, '_>, attribute: &str) -> Result<&'a str> {
    element.attribute(attribute).with_context(|| {
        let line = element.document().text_pos_at(element.range().start).row;
        format!("line {line}: this {} has no {attribute}", element.tag_name().name())
    })
}

/// The configuration's elements, by id.
struct Index<'a, 'x>(BTreeMap<(&'a str, &'a str), Node<'a, 'x>>);

impl<'a, 'x> Index<'a, 'x> {
    fn find(&self, tag: &str, id: &str) -> Result<Node<'a, 'x>> {
        self.0.get(&(tag, id)).copied().with_context(|| format!("there is no {tag} {id:?}: give the whole CIB"))
    }

    fn resolve(&self, element: Node<'a, 'x>) -> Result<Node<'a, 'x>> {
        element.attribute("id-ref").map_or(Ok(element), |id| self.find(element.tag_name().name(), id))
    }

    /// The first owner to set a name wins, and within it the set with the highest score. Sets with a rule are passed
    /// over, and the flag says whether there were any.
    fn pairs(&self, owners: &[Node<'a, 'x>], tag: &'static str) -> Result<(Pairs, bool)> {
        let (mut pairs, mut has_rules) = (Pairs::new(), false);
        for owner in owners {
            let mut sets = children(*owner, tag).map(|set| self.resolve(set)).collect::<Result<Vec<_>>>()?;
            sets.sort_by_key(|set| {
                let is_bootstrap = set.attribute("id") == Some("cib-bootstrap-options");
                std::cmp::Reverse((is_bootstrap, score(set.attribute("score").unwrap_or("0"))))
            });
            for set in sets {
                if children(set, "rule").next().is_some() {
                    has_rules = true;
                    continue;
                }
                for pair in set.descendants().filter(|pair| pair.has_tag_name("nvpair")) {
                    let source = self.resolve(pair)?;
                    let name = pair.attribute("name").map_or_else(|| required(source, "name"), Ok)?;
                    pairs.entry(name.into()).or_insert(source.attribute("value").unwrap_or_default().into());
                }
            }
        }
        Ok((pairs, has_rules))
    }
}

fn score(text: &str) -> i64 {
    match text.trim_start_matches('+') {
        "INFINITY" => i64::MAX,
        "-INFINITY" => i64::MIN,
        number => number.parse().unwrap_or(0),
    }
}

impl Cib {
    pub fn parse(xml: &str) -> Result<Self> {
        // The parser's own message may quote a part of a password.
        let blank_lines = xml[..xml.len() - xml.trim_start().len()].matches('\n').count();
        let document = Document::parse(xml.trim_start()).map_err(|error| match error {
            roxmltree::Error::UnclosedRootNode | roxmltree::Error::UnexpectedEndOfStream => {
                anyhow::anyhow!("the XML is cut short: {HOW_TO_PRINT}")
            }
            roxmltree::Error::DtdDetected => anyhow::anyhow!("a CIB has no DOCTYPE: {HOW_TO_PRINT}"),
            _ => anyhow::anyhow!("line {}: the XML is damaged: {HOW_TO_PRINT}", error.pos().row as usize + blank_lines),
        })?;
        let Some(configuration) = document.descendants().find(|element| element.has_tag_name("configuration")) else {
            bail!("this XML is not a whole CIB, since it has no <configuration>: {HOW_TO_PRINT}");
        };
        let with_id = |element| Some(((Node::tag_name(&element).name(), Node::attribute(&element, "id")?), element));
        let index = Index(configuration.descendants().filter_map(with_id).collect());
        let section = |tag| children(configuration, tag).collect::<Vec<_>>();
        let within = |tag, inner| section(tag).into_iter().flat_map(move |parent| children(parent, inner));

        let mut cib = Self {
            properties: index.pairs(&section("crm_config"), "cluster_property_set")?.0,
            nodes: BTreeMap::new(),
            devices: Vec::new(),
            other_resources: Vec::new(),
            levels: within("fencing-topology", "fencing-level").map(level).collect::<Result<_>>()?,
            has_constraints: section("constraints").iter().any(|all| all.first_element_child().is_some()),
        };
        cib.levels.sort_by_key(|level| level.index);
        for node in within("nodes", "node") {
            cib.nodes.insert(required(node, "uname")?.into(), index.pairs(&[node], "instance_attributes")?.0);
        }
        let resources = section("resources").into_iter().flat_map(|all| all.descendants());
        for primitive in resources.filter(|element| element.has_tag_name("primitive")) {
            cib.add_primitive(primitive, &index, &section("rsc_defaults"))?;
        }
        Ok(cib)
    }

    fn add_primitive<'a, 'x>(
        &mut self,
        primitive: Node<'a, 'x>,
        index: &Index<'a, 'x>,
        defaults: &[Node<'a, 'x>],
    ) -> Result<()> {
        let id = required(primitive, "id")?.to_owned();
        let template = primitive.attribute("template").map(|id| index.find("template", id)).transpose()?;
        let definition = template.unwrap_or(primitive);
        let (class, agent) = (required(definition, "class")?, required(definition, "type")?.to_owned());
        if class != "stonith" {
            if (definition.attribute("provider"), &*agent) == (Some("pacemaker"), "remote") {
                self.nodes.entry(id.clone()).or_default();
            }
            self.other_resources.push(id);
            return Ok(());
        }
        // A group, and a clone around that, hand their settings down.
        let parents = primitive.ancestors().skip(1).take(2).take_while(|parent| !parent.has_tag_name("resources"));
        let owners: Vec<_> = [primitive].into_iter().chain(template).chain(parents).collect();
        let (parameters, has_rules) = index.pairs(&owners, "instance_attributes")?;
        let (meta, _) = index.pairs(&[&owners[..], defaults].concat(), "meta_attributes")?;
        let is_stopped = meta.get("target-role").is_some_and(|role| role.eq_ignore_ascii_case("Stopped"));
        self.devices.push(Resource { id, agent, parameters, is_stopped, has_rules });
        Ok(())
    }
}

fn level(element: Node<'_, '_>) -> Result<Level> {
    let id = element.attribute("id").unwrap_or("a fencing level");
    let target = if let Some(pattern) = element.attribute("target-pattern") {
        Target::Pattern(Regex::new(pattern).with_context(|| format!("the target-pattern of {id:?}"))?)
    } else if let Some(name) = element.attribute("target-attribute") {
        Target::Attribute(name.into(), required(element, "target-value")?.into())
    } else {
        Target::Name(required(element, "target")?.into())
    };
    let index = required(element, "index")?.parse().with_context(|| format!("the index of {id:?}"))?;
    let devices = required(element, "devices")?.split([',', ' ']).filter(|id| !id.is_empty());
    Ok(Level { index, target, devices: devices.map(String::from).collect() })
}
