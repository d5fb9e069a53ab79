package twinspark.codec;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.Serializable;
import java.net.HttpURLConnection;
import java.net.URI;
import java.net.URLEncoder;
import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;
import javax.net.ssl.HttpsURLConnection;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLSocketFactory;
import javax.net.ssl.TrustManagerFactory;
import org.apache.avro.Schema;

/** Looks up writers' schemas. Only the registry's own "no such schema" rejects a record; an outage fails the run. */
public final class Registry implements Serializable {
    private static final long serialVersionUID = 1L;
    private static final int TIMEOUT_MILLIS = 4000;
    private static final int ATTEMPTS = 3;
    private static final int MAX_CACHED_SCHEMAS = 10_000;
    private static final Set<Integer> NOT_REGISTERED = Set.of(40401, 40402, 40403);
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final Map<String, Schema> SCHEMAS = new ConcurrentHashMap<>();

    private final String url;
    private final String authorization;
    private final String certificates;
    // A JVM may outlive a registry, whose successor gives the same ids to other schemas. So reads share no cache.
    private final UUID read = UUID.randomUUID();
    private transient SSLSocketFactory sockets;

    public Registry(String url, String authorization, String certificates) {
        this.url = url;
        this.authorization = authorization;
        this.certificates = certificates;
    }

    /** The Avro schema at {@code path}, or null if there is none. */
    Schema schema(String path) {
        Schema schema = SCHEMAS.get(read + path);
        if (schema != null) {
            return schema;
        }
        JsonNode found = get(path);
        if (found == null) {
            return null;
        }
        if (!found.path("schemaType").asText("AVRO").equals("AVRO")) {
            throw new BadRecord(
                    "it is a " + found.get("schemaType").asText() + " schema, and the topic is read as Avro");
        }
        Set<String> texts = new LinkedHashSet<>();
        collect(found, texts, 0);
        try {
            schema = Schemas.parse(new ArrayList<>(texts));
        } catch (RuntimeException invalid) {
            throw new BadRecord("it is not a valid Avro schema: " + invalid.getMessage());
        }
        if (SCHEMAS.size() >= MAX_CACHED_SCHEMAS) {
            SCHEMAS.clear();
        }
        SCHEMAS.put(read + path, schema);
        return schema;
    }

    private void collect(JsonNode schema, Set<String> texts, int depth) {
        for (JsonNode reference : schema.path("references")) {
            String subject = reference.path("subject").asText();
            String encoded = URLEncoder.encode(subject, StandardCharsets.UTF_8).replace("+", "%20");
            JsonNode target = get("subjects/" + encoded + "/versions/"
                    + reference.path("version").asInt());
            if (target == null || depth >= Schemas.MAX_DEPTH) {
                throw new BadRecord("its reference to subject " + subject + " cannot be resolved");
            }
            collect(target, texts, depth + 1);
        }
        texts.add(schema.get("schema").asText());
    }

    private JsonNode get(String path) {
        for (int attempt = 1; ; attempt++) {
            try {
                return request(path);
            } catch (IOException | GeneralSecurityException outage) {
                if (attempt == ATTEMPTS) {
                    throw new Failure(
                            "ServerError",
                            "cannot use the schema registry at " + url + ": " + outage.getMessage()
                                    + "\nNo record is lost. Run again when it is back.");
                }
                LockSupport.parkNanos(attempt * 500_000_000L);
            }
        }
    }

    private JsonNode request(String path) throws IOException, GeneralSecurityException {
        HttpURLConnection http =
                (HttpURLConnection) URI.create(url + "/" + path).toURL().openConnection();
        http.setConnectTimeout(TIMEOUT_MILLIS);
        http.setReadTimeout(TIMEOUT_MILLIS);
        http.setRequestProperty("Accept", "application/vnd.schemaregistry.v1+json, application/json");
        if (authorization != null) {
            http.setRequestProperty("Authorization", authorization);
        }
        if (certificates != null && http instanceof HttpsURLConnection https) {
            https.setSSLSocketFactory(trustingOurCertificates());
        }
        int status = http.getResponseCode();
        try (InputStream stream = status < 400 ? http.getInputStream() : http.getErrorStream()) {
            byte[] body = stream == null ? new byte[0] : stream.readAllBytes();
            if (status == HttpURLConnection.HTTP_OK && JSON.readTree(body).hasNonNull("schema")) {
                return JSON.readTree(body);
            }
            if (status == HttpURLConnection.HTTP_NOT_FOUND && path.startsWith("schemas/guids/")) {
                // A registry from before GUIDs gives a bare 404, but so does a proxy in an outage. This throws on that.
                request("schemas/ids/" + Integer.MAX_VALUE);
                return null;
            }
            if (status == HttpURLConnection.HTTP_NOT_FOUND
                    && NOT_REGISTERED.contains(
                            JSON.readTree(body).path("error_code").asInt())) {
                return null;
            }
            throw new IOException("it answered HTTP " + status);
        }
    }

    private SSLSocketFactory trustingOurCertificates() throws IOException, GeneralSecurityException {
        if (sockets == null) {
            KeyStore trusted = KeyStore.getInstance(KeyStore.getDefaultType());
            trusted.load(null, null);
            InputStream pem = new ByteArrayInputStream(certificates.getBytes(StandardCharsets.UTF_8));
            for (Certificate certificate :
                    CertificateFactory.getInstance("X.509").generateCertificates(pem)) {
                trusted.setCertificateEntry("ca" + trusted.size(), certificate);
            }
            TrustManagerFactory trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
            trust.init(trusted);
            SSLContext context = SSLContext.getInstance("TLS");
            context.init(null, trust.getTrustManagers(), null);
            sockets = context.getSocketFactory();
        }
        return sockets;
    }
}
