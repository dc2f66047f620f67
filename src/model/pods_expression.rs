//! nodeadm's `maxPodsExpression`: a formula in CEL for a node's pod limit.

use std::{fmt, sync::Arc};

use cel::{Context, Program, Value};
use serde::{Deserialize, Serialize};

use super::hardware::InstanceType;

const MAX_LENGTH: usize = 256;
/// The parser recurses for each bracket and each choice.
const MAX_NESTING: usize = 8;

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PodsExpression {
    text: String,
    program: Arc<Program>,
}

impl PodsExpression {
    /// None where nodeadm would fall back to `max_pods`, its usual count.
    pub fn evaluate(&self, instance_type: &InstanceType, max_pods: u64) -> Option<u64> {
        let mut context = Context::default();
        context.add_variable_from_value("default_enis", i64::from(instance_type.enis));
        context.add_variable_from_value("ips_per_eni", i64::from(instance_type.ips_per_eni));
        context.add_variable_from_value("max_pods", i64::try_from(max_pods).ok()?);
        let Ok(Value::Int(pods)) = self.program.execute(&context) else { return None };
        i32::try_from(pods).ok().and_then(|pods| u64::try_from(pods).ok()).filter(|pods| *pods > 0)
    }
}

impl TryFrom<String> for PodsExpression {
    type Error = String;

    /// Takes arithmetic and choices only: with lists, a short formula could run for ever.
    fn try_from(text: String) -> Result<Self, String> {
        let is_arithmetic = text.chars().all(|c| c.is_ascii_alphanumeric() || " \n_+-*/%()?:<>=!&|.".contains(c));
        if text.len() > MAX_LENGTH || !is_arithmetic || text.matches(['(', '?']).count() > MAX_NESTING {
            return Err(format!(
                "a pod limit's formula must be arithmetic, with up to {MAX_LENGTH} characters and {MAX_NESTING} brackets"
            ));
        }
        let program = Program::compile(&text).map_err(|_| "a pod limit's formula is not valid CEL")?;
        Ok(Self { text, program: Arc::new(program) })
    }
}

impl From<PodsExpression> for String {
    fn from(expression: PodsExpression) -> Self {
        expression.text
    }
}

impl PartialEq for PodsExpression {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Debug for PodsExpression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}
