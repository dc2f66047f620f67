//! Chooses among the nodes that could be had for some pods, by price and size alone.

use super::{
    price::{self, Price},
    search::NewNode,
    supply::MOST_NEW_NODES,
};
use crate::scheduling::resources::Resources;

const MOST_OFFERS: usize = 8;
/// Of two baskets with one price, the one with fewer launches is tried first.
const LAUNCH_PREMIUM: f64 = 0.01;

pub struct Offer<'o> {
    pub node: NewNode,
    pub price: &'o Price,
    pub free: &'o Resources,
    /// A bit for each kind of pod that it suits.
    pub kinds: u64,
    /// How many of it there are.
    pub count: usize,
}

/// The pods that need new nodes, and what those would replace.
pub struct Wanted<'w> {
    pub requests: Resources,
    pub kinds: u64,
    pub old: &'w [&'w Price],
    pub min_saving: f64,
}

/// Up to [`MOST_NEW_NODES`] nodes, and what they would save.
pub struct Basket {
    pub nodes: Vec<NewNode>,
    pub gain: f64,
}

impl Wanted<'_> {
    /// The baskets that pay and are large enough in sum, the cheapest first. `offers` are in order of price.
    pub fn baskets<'o>(&self, offers: impl Iterator<Item = Offer<'o>>) -> Vec<Basket> {
        let offers = self.worth_a_look(offers);
        let (mut baskets, mut chosen) = (Vec::new(), Vec::new());
        self.fill(&offers, &mut chosen, &mut baskets);
        baskets.sort_by(|a, b| a.0.total_cmp(&b.0));
        baskets.into_iter().map(|(_, basket)| basket).collect()
    }

    /// None that is dearer than one which is as good, or than two which each hold everything.
    fn worth_a_look<'o>(&self, offers: impl Iterator<Item = Offer<'o>>) -> Vec<Offer<'o>> {
        let (mut kept, mut enough) = (Vec::<Offer<'o>>::new(), 0);
        for offer in offers.filter(|offer| offer.kinds != 0 && offer.count > 0) {
            let is_as_good = |other: &Offer<'_>| {
                other.count >= offer.count.min(MOST_NEW_NODES)
                    && other.kinds & offer.kinds == offer.kinds
                    && other.free.holds(offer.free)
                    && matches!(other.node, NewNode::Idle(_)) == matches!(offer.node, NewNode::Idle(_))
            };
            if !kept.iter().any(is_as_good) && price::gain(self.old, &[offer.price], self.min_saving).is_some() {
                enough += usize::from(offer.kinds == self.kinds && offer.free.holds(&self.requests));
                kept.push(offer);
            }
            if enough == 2 {
                break;
            }
        }
        kept.split_off(kept.len().saturating_sub(MOST_OFFERS))
    }

    /// Adds each basket that begins with `chosen` and goes on with `offers`.
    fn fill<'k, 'o>(&self, offers: &'k [Offer<'o>], chosen: &mut Vec<&'k Offer<'o>>, baskets: &mut Vec<(f64, Basket)>) {
        for (place, offer) in offers.iter().enumerate() {
            if chosen.iter().filter(|each| each.node == offer.node).count() == offer.count {
                continue;
            }
            chosen.push(offer);
            baskets.extend(self.basket_of(chosen));
            if chosen.len() < MOST_NEW_NODES {
                self.fill(&offers[place..], chosen, baskets);
            }
            chosen.pop();
        }
    }

    fn basket_of(&self, offers: &[&Offer<'_>]) -> Option<(f64, Basket)> {
        let has_enough = |amount: fn(&Resources) -> i64| {
            offers.iter().fold(0, |sum: i64, offer| sum.saturating_add(amount(offer.free))) >= amount(&self.requests)
        };
        let suits_all = offers.iter().fold(0, |kinds, offer| kinds | offer.kinds) == self.kinds;
        if !(suits_all && [Resources::cpu, Resources::memory, Resources::pods].into_iter().all(has_enough)) {
            return None;
        }
        let prices: Vec<&Price> = offers.iter().map(|offer| offer.price).collect();
        let gain = price::gain(self.old, &prices, self.min_saving)?;
        let launches = offers.iter().filter(|offer| matches!(offer.node, NewNode::Launched(_))).count();
        let rank = prices.iter().map(|price| price.hourly()).sum::<f64>() * (1.0 + LAUNCH_PREMIUM * launches as f64);
        Some((rank, Basket { nodes: offers.iter().map(|offer| offer.node).collect(), gain }))
    }
}
