//! How keys are found, and what is said when they are missing or wrong.

use pagescan_tests::encrypted::{
    FOOTER_KEY, LONG_KEY, SHORT_KEY, all_keys, by_column, by_id, encrypting, quoted, uniform,
};
use pagescan_tests::files::pages_of;
use pagescan_tests::tables::nested;
use pagescan_worker::DeviceChoice;
use parquet::encryption::encrypt::FileEncryptionProperties;

use super::{give_keys, people};
use crate::rig::{Rig, Truth, assert_mentions, request};

const SUM: &str = "select sum(pay) from t";
const TOTAL: [[&str; 1]; 1] = [["14850"]];

#[test]
fn an_encrypted_footer_needs_its_key() {
    let mut rig = Rig::new();
    rig.write("t", &people(100), encrypting(pages_of(10), by_column("pay", "name")));
    let error = |rig: &Rig| rig.client(None).error("select id from t");
    assert_mentions(error(&rig), &["t: it is encrypted", "needs the key \"kf\" under [ids] in --key-file"]);
    give_keys(&mut rig, &by_id(&[("kf", &SHORT_KEY)]));
    assert_mentions(error(&rig), &["t: it is encrypted", "\"kf\"", "--key-file", "the key is wrong"]);
}

#[test]
fn a_missing_or_wrong_column_key_fails_only_what_uses_the_column() {
    let (mut rig, batch) = (Rig::new(), people(100));
    let truth = Truth::of(&[("t", &batch)]);
    for (plaintext, more, cause) in [(false, "other", "needs"), (true, "other", "needs"), (false, "short", "wrong")] {
        let how = by_column("pay", "name").with_plaintext_footer(plaintext);
        rig.write("t", &batch, encrypting(pages_of(10), how));
        give_keys(&mut rig, &by_id(&[("kf", &FOOTER_KEY), ("long", &LONG_KEY), (more, &FOOTER_KEY)]));
        let client = rig.client(None);
        client.agrees(&truth, "select id, name from t where id > 50");
        client.agrees(&truth, "select count(*) from t");
        let expected = ["t, column pay:", "\"short\"", "--key-file", cause];
        for sql in [SUM, "select * from t", "select min(pay) from t", "select id from t where pay < 0"] {
            assert_mentions(client.error(sql), &expected);
        }
        assert_mentions(rig.reader(None).read(&request("t", "pay", &[0])).unwrap_err(), &expected);
    }
}

#[test]
fn a_plaintext_footer_gives_its_plain_columns_and_fields_without_any_key() {
    let (mut rig, batch) = (Rig::new(), nested(500));
    let how = by_column("point.y", "list.list.item").with_plaintext_footer(true);
    rig.write("t", &batch, encrypting(pages_of(100), how));
    let client = rig.client(None);
    client.agrees(&Truth::of(&[("t", &batch)]), "select id, point.x, map from t where id > 250");
    assert_mentions(client.error("select point from t"), &["column point.y", "\"short\"", "--key-file"]);
    assert_mentions(client.error("select list from t"), &["column list.list.item", "\"long\"", "--key-file"]);

    give_keys(&mut rig, &by_id(&[("short", &SHORT_KEY)]));
    assert_mentions(rig.client(None).error("select point from t"), &["column point.y", "\"kf\"", "signs the footer"]);
}

#[test]
fn files_without_key_metadata_find_their_keys_by_name_among_several() {
    let mut rig = Rig::new();
    let unnamed = |footer: &[u8], pay: &[u8]| {
        encrypting(pages_of(10), FileEncryptionProperties::builder(footer.into()).with_column_key("pay", pay.into()))
    };
    rig.write("t/old", &people(100), unnamed(&FOOTER_KEY, &SHORT_KEY));
    rig.write("t/new", &people(100), unnamed(&LONG_KEY, &FOOTER_KEY));
    assert_mentions(rig.client(None).error(SUM), &["the key under `footer` in --key-file"]);
    let footers = format!("footer = [{}, {}]\n", quoted(&FOOTER_KEY), quoted(&LONG_KEY));
    give_keys(&mut rig, &footers);
    assert_mentions(rig.client(None).error(SUM), &["column pay", "the key \"pay\" under [columns] in --key-file"]);
    // The first is `SHORT_KEY` in base64.
    give_keys(&mut rig, &format!("{footers}[columns]\npay = ['oqKioqKioqKioqKioqKiog==', {}]", quoted(&FOOTER_KEY)));
    assert_eq!(rig.client(None).query(SUM).0, [["29700"]]);
}

#[test]
fn an_id_that_is_not_text_goes_by_its_hex_digits() {
    let mut rig = Rig::new();
    rig.write("t", &people(100), encrypting(pages_of(10), uniform().with_footer_key_metadata(vec![0, 0xff])));
    assert_mentions(rig.client(None).error(SUM), &["the key \"0x00ff\" under [ids]"]);
    give_keys(&mut rig, &by_id(&[("0x00ff", &FOOTER_KEY)]));
    assert_eq!(rig.client(None).query(SUM).0, TOTAL);
}

#[test]
fn an_aad_prefix_that_the_file_lacks_comes_from_the_key_file() {
    let mut rig = Rig::new();
    for plaintext in [false, true] {
        let how = uniform().with_plaintext_footer(plaintext).with_aad_prefix("2024".into());
        rig.write("t/a", &people(100), encrypting(pages_of(10), how.with_aad_prefix_storage(false)));
        give_keys(&mut rig, &all_keys());
        assert_mentions(rig.client(None).error(SUM), &["t/a", "[aad_prefixes] in --key-file"]);
        give_keys(&mut rig, &format!("{}[aad_prefixes]\nt = '2023'", all_keys()));
        assert_mentions(rig.client(None).error(SUM), &["t/a", "the key or the AAD prefix is wrong"]);
        give_keys(&mut rig, &format!("{}[aad_prefixes]\nt = '2023'\n't/a' = '2024'", all_keys()));
        assert_eq!(rig.client(None).query(SUM).0, TOTAL);
    }
}

#[test]
fn a_mistake_in_the_key_file_stops_the_start_and_shows_no_key() {
    let (mut rig, key) = (Rig::new(), "c0ffee00".repeat(4));
    let cases = [
        (format!("[ids]\nk = {key}"), "line 2 is not valid TOML"),
        (format!("[ids]\nk = '{key}'\nk = '{key}'"), "line 3 is not valid TOML"),
        (key.clone(), "line 1 is not valid TOML"),
        (format!("\n{key} = 'k'"), "line 2 does not fit"),
        (format!("ids = '{key}'"), "line 1 does not fit"),
        (format!("allow_ctr = '{key}'"), "line 1 does not fit"),
        (format!("[ids]\n{key} = 'k'"), "line 2 has a key that is neither hex nor base64"),
        (format!("footer = ['{key}', '{key}0']"), "line 1 has a key that is neither hex nor base64"),
        (format!("footer = '{key}c0ffee00c0ffee00'"), "line 1 has a key that has 192 bits"),
        (format!("[columns]\nuser.name = '{key}'"), "a name with a dot needs quotes"),
    ];
    let error = |rig: &Rig| rig.worker_that_chooses(DeviceChoice::Cpu, None, None).unwrap_err();
    for (text, cause) in cases {
        give_keys(&mut rig, &text);
        assert_mentions(error(&rig), &["--key-file", "keys.toml", cause]);
        assert!(!format!("{:?}", error(&rig)).contains("c0ffee"), "{text}");
    }
    rig.settings.key_file = Some(rig.path("absent"));
    assert_mentions(error(&rig), &["--key-file", "absent", "cannot be read"]);
}
