//! From a question to its records.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use hickory_proto::{
    op::{Header, Message, MessageType, OpCode, Query, ResponseCode},
    rr::{DNSClass, Name, RecordType, rdata::SRV},
    serialize::binary::BinDecodable,
};
use smallvec::SmallVec;

use super::{
    Counts,
    response::{Response, Transport},
};
use crate::{
    Engine,
    engine::lookup::Roster,
    model::{Error, ErrorCode},
};

/// An SRV target must be a name, so each address has one: its bytes in hex, under this label.
const ADDRESS_LABEL: &str = "_addr";

pub(super) struct Zone {
    pub engine: Engine,
    pub suffix: Name,
    pub ttl: u32,
    pub counts: Arc<Counts>,
}

impl Zone {
    /// `None` for what is not a question at all, since answering answers could loop for ever.
    pub async fn answer(&self, packet: &[u8], transport: Transport) -> Option<Vec<u8>> {
        let header = Header::from_bytes(packet).ok()?.metadata;
        if header.message_type != MessageType::Query {
            return None;
        }
        let request = Message::from_vec(packet)
            .unwrap_or_else(|_| Message::new(header.id, header.message_type, header.op_code));
        let mut response = Response::new(&request, transport, self.ttl);
        let code = match &request.queries[..] {
            _ if header.op_code != OpCode::Query => ResponseCode::NotImp,
            _ if request.version() > 0 => ResponseCode::BADVERS,
            [query] => self.resolve(query, &mut response).await,
            _ => ResponseCode::FormErr,
        };
        self.counts.add(code);
        response.finish(code).ok()
    }

    async fn resolve(&self, query: &Query, response: &mut Response<'_>) -> ResponseCode {
        let labels: SmallVec<[_; 8]> = query.name.iter().collect();
        let own = labels.len().checked_sub(self.suffix.iter().len()).map(|at| labels.split_at(at));
        let in_zone = |(_, end): &(_, &[&[u8]])| {
            end.iter().zip(self.suffix.iter()).all(|(a, b)| a.eq_ignore_ascii_case(b))
        };
        let labels = match own.filter(in_zone).filter(|_| query.query_class == DNSClass::IN) {
            // The form of RFC 2782, which some resolvers insist on.
            Some(([[b'_', ..], [b'_', ..], rest @ ..], _))
                if query.query_type == RecordType::SRV && rest.len() > 1 =>
            {
                rest
            }
            Some((labels @ [_, _, ..], _)) => labels,
            _ => return ResponseCode::Refused,
        };
        if let [hex, label] = labels
            && label.eq_ignore_ascii_case(ADDRESS_LABEL.as_bytes())
        {
            let Some(address) = address_in(hex) else { return ResponseCode::NXDomain };
            if wants(query.query_type, address) {
                response.add_address(address);
            }
            return ResponseCode::NoError;
        }
        let Ok(mut name) = String::from_utf8(labels.join(&b'.')) else {
            return ResponseCode::NXDomain;
        };
        name.make_ascii_lowercase();
        let (service, namespace) = name.rsplit_once('.').unwrap_or_default();
        let usable = match self.engine.usable(namespace, service).await {
            // DNS ignores letter case and Polaris does not.
            Err(error)
                if matches!(
                    error.code(),
                    ErrorCode::ServiceNotFound | ErrorCode::UpstreamUnavailable
                ) =>
            {
                match Box::pin(self.engine.service_like(&name)).await {
                    Ok(key) => Box::pin(self.engine.usable(&key.namespace, &key.name)).await,
                    Err(_) if error.code() == ErrorCode::UpstreamUnavailable => Err(error),
                    Err(other) => Err(other),
                }
            }
            found => found,
        };
        match usable.as_ref().map_err(Error::code) {
            Ok(usable) => {
                self.add_records(query.query_type, usable, response);
                ResponseCode::NoError
            }
            Err(ErrorCode::NoInstance) => ResponseCode::NoError,
            Err(ErrorCode::ServiceNotFound | ErrorCode::InvalidRequest) => ResponseCode::NXDomain,
            Err(_) => ResponseCode::ServFail,
        }
    }

    fn add_records(&self, kind: RecordType, usable: &Roster, response: &mut Response) {
        match kind {
            RecordType::A | RecordType::AAAA => {
                let addresses = usable.addresses(kind == RecordType::A);
                rotation(addresses.len()).all(|at| response.add_address(addresses[at]));
            }
            RecordType::SRV => {
                // A record set must hold no record twice, and instances may share a host.
                let mut seen = foldhash::HashSet::default();
                for instance in rotation(usable.len()).filter_map(|at| usable.get(at)) {
                    let Some(target) = self.name_of(&instance.host) else { continue };
                    let weight = u16::try_from(instance.weight).unwrap_or(u16::MAX);
                    if !response.add_service(&SRV::new(0, weight, instance.port, target.clone())) {
                        break;
                    }
                    if let Ok(address) = instance.host.parse::<IpAddr>()
                        && seen.insert(address)
                    {
                        response.offer(target, address.into());
                    }
                }
            }
            _ => {}
        }
    }

    fn name_of(&self, host: &str) -> Option<Name> {
        let hex = match host.parse() {
            Ok(IpAddr::V4(address)) => hex::encode(address.octets()),
            Ok(IpAddr::V6(address)) => hex::encode(address.octets()),
            Err(_) => return Name::from_ascii(host).ok(),
        };
        Name::from_labels(
            [hex.as_bytes(), ADDRESS_LABEL.as_bytes()].into_iter().chain(self.suffix.iter()),
        )
        .ok()
    }
}

/// A random start spreads clients that take the first record, or get only some.
fn rotation(count: usize) -> impl Iterator<Item = usize> {
    let start = rand::random_range(0..count.max(1));
    (start..count).chain(0..start)
}

fn address_in(label: &[u8]) -> Option<IpAddr> {
    let bytes = hex::decode(label).ok()?;
    let v4 = <[u8; 4]>::try_from(&*bytes).map(|octets| Ipv4Addr::from(octets).into());
    v4.or_else(|_| <[u8; 16]>::try_from(&*bytes).map(|octets| Ipv6Addr::from(octets).into())).ok()
}

fn wants(kind: RecordType, address: IpAddr) -> bool {
    kind == if address.is_ipv4() { RecordType::A } else { RecordType::AAAA }
}
