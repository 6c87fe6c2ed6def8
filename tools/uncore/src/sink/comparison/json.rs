// SPDX-License-Identifier: GPL-2.0

//! A comparison as JSON Lines.

use super::Comparison;
use crate::sink::table::printable;
use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use uncore_core::analysis::Value;

/// A count can exceed 64 bits, and `json!` panics on such a number.
#[derive(Serialize)]
struct Line {
    a: Option<Value>,
    b: Option<Value>,
    #[serde(flatten)]
    rest: serde_json::Value,
}

pub fn lines(comparison: &Comparison<'_>) -> Result<String> {
    let mut text = String::new();
    for pair in &comparison.pairs {
        let [a, b] = pair.rows;
        let [others_a, others_b] = pair.others.map(|others| Some(others?.least));
        let parent = comparison.parent(&pair.name.scope);
        let rest = json!({
            "scope": pair.name.scope.to_string(),
            "metric": printable(&pair.name.metric),
            "unit": pair.name.unit,
            "change": pair.change(),
            "coverage_a": a.map(|row| row.coverage),
            "coverage_b": b.map(|row| row.coverage),
            "gap": pair.has_gap(),
            "estimate": pair.doubt(),
            "runs_a": comparison.sides[0].runs,
            "runs_b": comparison.sides[1].runs,
            "stddev_a": a.and_then(|row| row.deviation),
            "stddev_b": b.and_then(|row| row.deviation),
            "p_value": pair.p_value,
            "others_a": others_a,
            "others_b": others_b,
            "parent": parent.map(|scope| scope.to_string()),
            "beyond_limit": pair.is_beyond_limit,
        });
        let line = Line {
            a: a.and_then(|row| row.value),
            b: b.and_then(|row| row.value),
            rest,
        };
        text += &(serde_json::to_string(&line)? + "\n");
    }
    Ok(text)
}
