//! The arithmetic of `advertisedPortTemplate`: whole numbers, `+`, `-`, `*` and parentheses.

/// Bounds the recursion too.
const MAX_LENGTH: usize = 200;

/// `None` if the formula is malformed, or overflows.
pub fn evaluate(formula: &str) -> Option<i64> {
    if formula.len() > MAX_LENGTH {
        return None;
    }
    let mut reader = Reader(formula);
    let value = reader.sum()?;
    reader.0.trim().is_empty().then_some(value)
}

/// What is left to read.
struct Reader<'a>(&'a str);

impl Reader<'_> {
    fn take(&mut self, symbol: char) -> bool {
        let Some(rest) = self.0.trim_start().strip_prefix(symbol) else { return false };
        self.0 = rest;
        true
    }

    fn sum(&mut self) -> Option<i64> {
        let mut sum = self.product()?;
        loop {
            if self.take('+') {
                sum = sum.checked_add(self.product()?)?;
            } else if self.take('-') {
                sum = sum.checked_sub(self.product()?)?;
            } else {
                return Some(sum);
            }
        }
    }

    fn product(&mut self) -> Option<i64> {
        let mut product = self.factor()?;
        while self.take('*') {
            product = product.checked_mul(self.factor()?)?;
        }
        Some(product)
    }

    fn factor(&mut self) -> Option<i64> {
        if self.take('(') {
            let value = self.sum()?;
            return self.take(')').then_some(value);
        }
        let text = self.0.trim_start();
        let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        self.0 = rest;
        digits.parse().ok()
    }
}
