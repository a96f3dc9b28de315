//! Which route serves a name that different hosts match.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::ownership::Claims;
use crate::model::{
    host::{HostPattern, Specificity, Template},
    request::{Cause, Role, RouteRequest, Source},
};

/// The least wins, so the order of variants and fields is the rule.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank<'a> {
    Exact,
    /// No pattern from elsewhere takes a name from a pattern of the file.
    PatternOfFile(PatternRank<'a>),
    Pattern(PatternRank<'a>),
    Wildcard {
        length: Reverse<usize>,
    },
    Any,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct PatternRank<'a> {
    literal_length: Reverse<usize>,
    /// Breaks ties, so that every process picks the same pattern.
    text: &'a Template,
}

pub fn rank(request: &RouteRequest) -> Rank<'_> {
    match &request.host {
        HostPattern::Exact(_) => Rank::Exact,
        HostPattern::Pattern(text) => {
            let rank = PatternRank { literal_length: Reverse(text.literal_length()), text };
            if request.origin.source == Source::File { Rank::PatternOfFile(rank) } else { Rank::Pattern(rank) }
        }
        HostPattern::Wildcard(suffix) => Rank::Wildcard { length: Reverse(suffix.as_str().len()) },
        HostPattern::Any => Rank::Any,
    }
}

/// Where a Gateway's listener narrows the hostnames of several TLSRoutes to one host, the most specific hostname has
/// it, whatever their ages.
pub struct NarrowedHosts<'a>(HashMap<(&'a str, &'a HostPattern), Favourite<'a>>);

struct Favourite<'a> {
    request: &'a RouteRequest,
    specificity: Specificity,
}

impl<'a> NarrowedHosts<'a> {
    /// `requests` come oldest first. One that `claims` forbids must not push the owner out.
    pub fn among(requests: impl Iterator<Item = &'a RouteRequest>, claims: Claims) -> Self {
        let mut favourites = HashMap::<_, Favourite>::default();
        for request in requests {
            let Role::Attached { listener, specificity } = &request.role else { continue };
            let key = (&**listener, &request.host);
            let is_best = favourites.get(&key).is_none_or(|so_far| *specificity > so_far.specificity);
            if is_best && claims.allow(&request.origin, &request.host) {
                favourites.insert(key, Favourite { request, specificity: *specificity });
            }
        }
        Self(favourites)
    }

    pub fn check(&self, request: &RouteRequest) -> Result<(), Cause> {
        if let Role::Attached { listener, specificity } = &request.role
            && let Some(favourite) = self.0.get(&(&**listener, &request.host))
            && favourite.specificity > *specificity
            && favourite.request.backends != request.backends
        {
            return Err(Cause::Conflict { winner: favourite.request.origin.clone() });
        }
        Ok(())
    }
}
