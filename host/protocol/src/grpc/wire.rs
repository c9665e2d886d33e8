//! Protobuf's wire format. Generated messages hold a `Struct` as a tree and copy every string, so this module
//! writes responses and reads `Struct`s instead.

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const LENGTH_DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;

const MAX_VARINT_BYTES: usize = 10;

pub struct Writer<'a>(pub &'a mut Vec<u8>);

impl Writer<'_> {
    fn write_varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }

    pub fn write_integer(&mut self, tag: u64, value: u64) {
        self.write_varint(tag << 3 | VARINT);
        self.write_varint(value);
    }

    pub fn write_double(&mut self, tag: u64, value: f64) {
        self.write_varint(tag << 3 | FIXED_64);
        self.0.extend_from_slice(&value.to_le_bytes());
    }

    pub fn write_bytes(&mut self, tag: u64, value: &[u8]) {
        self.write_varint(tag << 3 | LENGTH_DELIMITED);
        self.write_varint(value.len() as u64);
        self.0.extend_from_slice(value);
    }

    /// Omits the default value, so it is not for a repeated field or a member of a `oneof`.
    pub fn write_string(&mut self, tag: u64, value: &str) {
        if !value.is_empty() {
            self.write_bytes(tag, value.as_bytes());
        }
    }

    /// Omits the default value too.
    pub fn write_flag(&mut self, tag: u64, value: bool) {
        if value {
            self.write_integer(tag, 1);
        }
    }

    pub fn write_message(&mut self, tag: u64, write_fields: impl FnOnce(&mut Self)) {
        self.write_varint(tag << 3 | LENGTH_DELIMITED);
        // The length is known only afterwards. If it needs more than this one byte, the fields are moved.
        self.0.push(0);
        let start = self.0.len();
        write_fields(self);
        let end = self.0.len();
        if end - start < 0x80 {
            self.0[start - 1] = (end - start) as u8;
            return;
        }
        self.write_varint((end - start) as u64);
        let (mut length, width) = ([0; MAX_VARINT_BYTES], self.0.len() - end);
        length[..width].copy_from_slice(&self.0[end..]);
        self.0.copy_within(start..end, start - 1 + width);
        self.0[start - 1..][..width].copy_from_slice(&length[..width]);
        self.0.pop();
    }
}

#[derive(Debug, thiserror::Error)]
#[error("is not valid protobuf")]
pub struct Malformed;

pub enum Field<'a> {
    Integer(u64),
    Double(f64),
    Bytes(&'a [u8]),
    Fixed32,
}

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// The next field and its tag. None at the end of the message.
    pub fn read_field(&mut self) -> Result<Option<(u64, Field<'a>)>, Malformed> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let key = self.read_varint()?;
        let field = match key & 7 {
            VARINT => Field::Integer(self.read_varint()?),
            FIXED_64 => Field::Double(f64::from_le_bytes(self.read_bytes(8)?.try_into().or(Err(Malformed))?)),
            LENGTH_DELIMITED => {
                let length = self.read_varint()?;
                Field::Bytes(self.read_bytes(usize::try_from(length).unwrap_or(usize::MAX))?)
            }
            FIXED_32 => self.read_bytes(4).map(|_| Field::Fixed32)?,
            _ => return Err(Malformed),
        };
        Ok(Some((key >> 3, field)))
    }

    fn read_bytes(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        let bytes;
        (bytes, self.0) = self.0.split_at_checked(length).ok_or(Malformed)?;
        Ok(bytes)
    }

    fn read_varint(&mut self) -> Result<u64, Malformed> {
        let (mut value, mut shift) = (0, 0);
        while shift < u64::BITS
            && let [byte, rest @ ..] = self.0
        {
            self.0 = rest;
            value |= u64::from(byte & 0x7f) << shift;
            if *byte < 0x80 {
                return Ok(value);
            }
            shift += 7;
        }
        Err(Malformed)
    }
}
