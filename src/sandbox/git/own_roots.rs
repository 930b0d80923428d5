//! TLS for a fetch with a `caBundle`. A server may also show a certificate of the bundle itself, as git allows.
//!
//! Such a one often comes from a plain `openssl req -x509`: it claims to be a CA, and names its host only in its subject.

use std::{
    io::{Read, Write},
    sync::Arc,
};

use der::{
    Decode,
    oid::db::{rfc4519, rfc5280},
};
use tokio_rustls::rustls::{
    self, ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme, StreamOwned,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, Either, LazyBuffers, NextTimeout, Transport, TransportAdapter,
};

use crate::tls;

#[derive(Debug)]
pub(super) struct OwnRoots(Arc<ClientConfig>);

#[derive(Debug)]
struct Verifier {
    bundle: Vec<CertificateDer<'static>>,
    by_chain: Arc<WebPkiServerVerifier>,
}

impl OwnRoots {
    /// `None` if none of them can be used.
    pub fn new(bundle: Vec<CertificateDer<'static>>) -> Option<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(bundle.iter().cloned());
        let by_chain = WebPkiServerVerifier::builder_with_provider(roots.into(), tls::provider()).build().ok()?;
        let config = ClientConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions().ok()?;
        let config = config.dangerous().with_custom_certificate_verifier(Arc::new(Verifier { bundle, by_chain }));
        Some(Self(Arc::new(config.with_no_client_auth())))
    }
}

/// Whether it is valid now, and for this host.
fn fits(certificate: &CertificateDer, host: &ServerName, now: UnixTime) -> Option<bool> {
    let parsed = x509_cert::Certificate::from_der(certificate).ok()?;
    let fields = parsed.tbs_certificate();
    let seconds = |time: x509_cert::time::Time| time.to_unix_duration().as_secs();
    let is_valid =
        (seconds(fields.validity().not_before)..=seconds(fields.validity().not_after)).contains(&now.as_secs());
    let lists_names =
        fields.extensions().into_iter().flatten().any(|each| each.extn_id == rfc5280::ID_CE_SUBJECT_ALT_NAME);
    let is_for_host = if lists_names {
        verify_server_name(&ParsedCertificate::try_from(certificate).ok()?, host).is_ok()
    } else {
        let common_name = fields.subject().iter().filter(|each| each.oid == rfc4519::COMMON_NAME).last()?;
        common_name.value.value().eq_ignore_ascii_case(host.to_str().as_bytes())
    };
    Some(is_valid && is_for_host)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        issuers: &[CertificateDer],
        host: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.bundle.iter().all(|listed| listed != own) {
            return self.by_chain.verify_server_cert(own, issuers, host, ocsp, now);
        }
        match fits(own, host, now) {
            Some(true) => Ok(ServerCertVerified::assertion()),
            Some(false) => Err(rustls::Error::General("its certificate has expired, or is for another host".into())),
            None => self.by_chain.verify_server_cert(own, issuers, host, ocsp, now),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.by_chain.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.by_chain.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_chain.supported_verify_schemes()
    }
}

/// The HTTP client takes a verifier only as part of a connector of our own.
impl<In: Transport> Connector<In> for OwnRoots {
    type Out = Either<In, Encrypted>;

    fn connect(&self, details: &ConnectionDetails, below: Option<In>) -> Result<Option<Self::Out>, ureq::Error> {
        let Some(below) = below else { return Ok(None) };
        if !details.needs_tls() {
            return Ok(Some(Either::A(below)));
        }
        let host = details.uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let host = ServerName::try_from(host).map_err(|_| ureq::Error::Tls("the host's name is not valid"))?;
        let socket = TransportAdapter::new(below.boxed(), details.current_time.clone());
        let stream = StreamOwned::new(ClientConnection::new(self.0.clone(), host)?, socket);
        let buffers = LazyBuffers::new(details.config.input_buffer_size(), details.config.output_buffer_size());
        Ok(Some(Either::B(Encrypted { stream, buffers })))
    }
}

pub(super) struct Encrypted {
    stream: StreamOwned<ClientConnection, TransportAdapter>,
    buffers: LazyBuffers,
}

impl std::fmt::Debug for Encrypted {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("TLS")
    }
}

/// It sets no timeouts, since the driver ends a fetch that takes too long.
impl Transport for Encrypted {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, length: usize, _: NextTimeout) -> Result<(), ureq::Error> {
        self.stream.write_all(&self.buffers.output()[..length])?;
        Ok(self.stream.flush()?)
    }

    fn await_input(&mut self, _: NextTimeout) -> Result<bool, ureq::Error> {
        let length = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(length);
        Ok(length != 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}
