//! Edits JSON text, preserving the formatting of all unchanged values.

use anyhow::{Context, Result, ensure};
use jsonc_parser::{
    ParseOptions,
    cst::{CstInputValue, CstNode, CstRootNode},
};
use serde_json::Value;

/// Returns `text`, which parses to `old`, edited so that it parses to `new`.
pub fn rewrite_json(text: &str, old: &Value, new: &Value) -> Result<String> {
    let root = CstRootNode::parse(text, &ParseOptions::default())?;
    root.object_value_or_set();
    root.value().and_then(|node| edit_node(&node, old, new)).context("its top level cannot be edited")?;
    let edited = root.to_string();
    ensure!(serde_json::from_str::<Value>(&edited)? == *new, "it has the same key twice");
    Ok(edited)
}

/// Edits `node` in place from `old` to `new`. Returns `None` if the caller must replace the whole node.
fn edit_node(node: &CstNode, old: &Value, new: &Value) -> Option<()> {
    match (old, new) {
        _ if old == new => {}
        (Value::Object(old), Value::Object(new)) => {
            let object = node.as_object()?;
            for key in old.keys().filter(|key| !new.contains_key(*key)) {
                object.get(key)?.remove();
            }
            for (key, value) in new {
                let Some((old_value, property)) = old.get(key).zip(object.get(key)) else {
                    object.append(key, to_cst_value(value));
                    continue;
                };
                if edit_node(&property.value()?, old_value, value).is_none() {
                    property.set_value(to_cst_value(value));
                }
            }
        }
        (Value::Array(old), Value::Array(new)) => {
            let array = node.as_array()?;
            let mut new_items = new.iter().peekable();
            for (index, (element, old_item)) in array.elements().into_iter().zip(old).enumerate() {
                // If the next new item occurs later in the old array, `old_item` was removed, not edited.
                match new_items.next_if(|new_item| *new_item == old_item || !old[index + 1..].contains(new_item)) {
                    Some(new_item) => edit_node(&element, old_item, new_item)?,
                    None => element.remove(),
                }
            }
            for new_item in new_items {
                array.append(to_cst_value(new_item));
            }
        }
        _ => return None,
    }
    Some(())
}

fn to_cst_value(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => text.into(),
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_cst_value).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(key, value)| (key.clone(), to_cst_value(value))).collect())
        }
    }
}
