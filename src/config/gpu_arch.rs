//! GPU architecture names, and the check that an architecture exists.

use super::values::checked_text;
use crate::error::{Error, Result};
use crate::ui;

/// The processors of LLVM's AMDGPU back end, without `gfx`.
const AMD: &str = "600 601 602 700 701 702 703 704 705 801 802 803 805 810 900 902 904 906 908 909 90a 90c 940 941 942 950 \
    1010 1011 1012 1013 1030 1031 1032 1033 1034 1035 1036 1100 1101 1102 1103 1150 1151 1152 1153 1154 1170 1171 1172 \
    1200 1201 1250 1251";
/// The processors of LLVM's NVPTX back end, without `sm_`. From 90 on, a name may end in `a` or `f`.
const NVIDIA: &str =
    "20 21 30 32 35 37 50 52 53 60 61 62 70 72 75 80 86 87 88 89 90 100 101 103 107 110 120 121";

checked_text!(
    /// A GPU's architecture as clang spells it: `gfx90a`, `sm_90`.
    GpuArch,
    |text| {
        let arch = text.to_lowercase().replace("sm_", "sm").replace("sm", "sm_");
        let number = arch.strip_prefix("gfx").or(arch.strip_prefix("sm_")).unwrap_or_default();
        if number.starts_with(|c: char| c.is_ascii_digit()) && number.chars().all(char::is_alphanumeric) {
            return Ok(arch);
        }
        Err(format!("`{text}` is not a GPU architecture\nan architecture looks like `gfx90a` or `sm_90`"))
    }
);

impl GpuArch {
    /// Accepts a known architecture, or a number from a generation newer than any that botyard knows.
    pub fn require_known(&self) -> Result<()> {
        let (prefix, known, future, number) = match self.strip_prefix("gfx") {
            Some(number) => ("gfx", AMD, 1300..2000, number),
            None => {
                let number = &self["sm_".len()..];
                let has_variants = |plain: &&str| plain.parse().is_ok_and(|it: u32| it >= 90);
                (
                    "sm_",
                    NVIDIA,
                    130..200,
                    number.strip_suffix(['a', 'f']).filter(has_variants).unwrap_or(number),
                )
            }
        };
        if known.split(' ').any(|it| it == number)
            || number.parse().is_ok_and(|it: u32| future.contains(&it))
        {
            return Ok(());
        }
        let names = Vec::from_iter(known.split(' ').map(|number| format!("{prefix}{number}")));
        Err(Error::input(format!("there is no GPU architecture `{self}`"))
            .hint_if(ui::suggestion(self, names.iter().map(String::as_str))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_architecture_must_exist_or_be_of_a_later_generation() {
        let is_known = |text: &str| text.parse::<GpuArch>().unwrap().require_known().is_ok();
        assert!(
            ["GFX90A", "gfx1201", "gfx1310", "sm90", "sm_90a", "sm_100f", "sm_140"]
                .into_iter()
                .all(is_known)
        );
        assert!(
            !["gfx9Oa", "gfx90", "gfx9420", "gfx1130", "sm_91", "sm_9", "sm_80a", "sm_900"]
                .into_iter()
                .any(is_known)
        );
    }
}
