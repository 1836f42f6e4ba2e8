//! Whom a client's certificate names.

use webpki::EndEntityCert;
use yasna::models::TaggedDerValue;
use yasna::{ASN1Result, BERReader, Tag};

const COMMON_NAME: [u64; 4] = [2, 5, 4, 3];
const SEQUENCE: Tag = yasna::tags::TAG_SEQUENCE;

/// Its subject's common names, and the DNS names among its alternative names.
pub fn names(der: &[u8]) -> Option<Vec<String>> {
    let der = der.into();
    let certificate = EndEntityCert::try_from(&der).ok()?;
    // The library gives the subject without the header of its sequence.
    let subject =
        TaggedDerValue::from_tag_pc_and_bytes(SEQUENCE, yasna::PCBit::Constructed, certificate.subject().to_vec());
    let subject = yasna::construct_der(|out| out.write_tagged_der(&subject));
    let sets = yasna::parse_der(&subject, |all| all.collect_sequence_of(|set| set.collect_set_of(common_name))).ok()?;
    Some(sets.into_iter().flatten().flatten().chain(certificate.valid_dns_names().map(str::to_owned)).collect())
}

fn common_name(attribute: BERReader<'_, '_>) -> ASN1Result<Option<String>> {
    attribute.read_sequence(|parts| {
        let (kind, value) = (parts.next().read_oid()?, parts.next().read_tagged_der()?);
        Ok(value.as_str().filter(|_| *kind.components() == COMMON_NAME).map(str::to_owned))
    })
}
