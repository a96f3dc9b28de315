//! Whether a backend's certificate covers a name, and for how long. Who signed it is the client's
//! business.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use x509_parser::{extensions::GeneralName, parse_x509_certificate, time::ASN1Time};

use super::Steps;
use crate::model::{
    host::HostName,
    text::{human_age, joined},
};

const EXPIRES_SOON: Duration = Duration::from_secs(14 * 24 * 3600);
const NAMES_SHOWN: usize = 8;

pub(super) fn check(der: &[u8], name: &HostName, steps: &mut Steps) {
    let Ok((_, certificate)) = parse_x509_certificate(der) else {
        return steps.fail(
            "tls",
            "the backend's certificate does not parse",
            "give the backend a valid X.509 certificate",
        );
    };
    let alternatives = certificate.subject_alternative_name().ok().flatten();
    let alternatives = alternatives.iter().flat_map(|extension| &extension.value.general_names);
    let mut names: Vec<&str> = alternatives
        .filter_map(|name| if let GeneralName::DNSName(name) = name { Some(*name) } else { None })
        .collect();
    if names.is_empty() {
        names.extend(certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok()));
    }
    if !names.iter().any(|listed| covers(listed, name)) {
        let detail =
            format!("the certificate does not cover {name}; it is for [{}]", joined(names.iter().take(NAMES_SHOWN)));
        return steps.fail(
            "tls",
            detail,
            format!("add {name} to the backend's certificate, or check that the route leads to the right backend"),
        );
    }

    let (validity, now) = (certificate.validity(), Timestamp::now().as_second());
    let date = |time: ASN1Time| {
        Timestamp::from_second(time.timestamp()).map_or("?".into(), |time| time.strftime("%F").to_string())
    };
    let renew = "renew the backend's certificate";
    match u64::try_from(validity.not_after.timestamp() - now).map(Duration::from_secs) {
        Err(_) => steps.fail("tls", format!("the certificate expired on {}", date(validity.not_after)), renew),
        Ok(_) if validity.not_before.timestamp() > now => {
            steps.fail(
                "tls",
                format!("the certificate is not valid before {}", date(validity.not_before)),
                "check the clocks of the issuer and of this node",
            );
        }
        Ok(left) => {
            let detail = format!(
                "the certificate covers {name}, and expires on {} (in {})",
                date(validity.not_after),
                human_age(left)
            );
            if left < EXPIRES_SOON { steps.warn("tls", detail, renew) } else { steps.ok("tls", detail) }
        }
    }
}

/// In a certificate, a wildcard stands for exactly one label.
fn covers(listed: &str, name: &HostName) -> bool {
    match listed.strip_prefix("*.") {
        Some(suffix) => name.as_str().split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(suffix)),
        None => listed.eq_ignore_ascii_case(name.as_str()),
    }
}
