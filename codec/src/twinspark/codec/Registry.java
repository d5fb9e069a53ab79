package twinspark.codec;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;
import org.apache.avro.Schema;

/** Looks up writers' schemas. Only the registry's own "no such schema" rejects a record; an outage fails the run. */
public final class Registry implements Serializable {
    private static final long serialVersionUID = 1L;
    private static final int MAX_CACHED_SCHEMAS = 10_000;
    private static final long LAG_NANOS = 2_000_000_000L;
    private static final Map<String, Found> SCHEMAS = new ConcurrentHashMap<>();

    private final RegistryClient client;
    private final String subject;
    private final String knownId;
    // A JVM may outlive a registry, whose successor gives the same ids to other schemas. So reads share no cache.
    private final UUID read = UUID.randomUUID();
    private transient Long firstDenial;

    /** The texts of the schemas that it refers to, and then its own. */
    private record Found(String kind, List<String> texts) {}

    /** {@code knownId} is that of the subject's latest schema, or null. */
    public Registry(RegistryClient client, String subject, String knownId) {
        this.client = client;
        this.subject = subject;
        this.knownId = knownId;
    }

    /** Null if there is none at {@code path}. */
    Schema avro(String path) {
        List<String> texts = texts(path, "AVRO", "Avro");
        try {
            return texts == null ? null : ConnectTypes.mark(Schemas.parse(texts));
        } catch (RuntimeException invalid) {
            throw new BadRecord("it is not a valid Avro schema: " + invalid.getMessage());
        }
    }

    /** Null if there is none at {@code path}. */
    String protobuf(String path) {
        List<String> texts = texts(path, "PROTOBUF", "Protobuf");
        return texts == null ? null : texts.get(0);
    }

    private List<String> texts(String path, String kind, String format) {
        Found found = SCHEMAS.get(read + path);
        if (found == null) {
            JsonNode schema = patiently(path);
            if (schema == null) {
                return null;
            }
            Set<String> texts = new LinkedHashSet<>();
            String own = schema.path("schemaType").asText("AVRO");
            if (own.equals("AVRO")) {
                collectReferences(schema, texts, 0);
            }
            texts.add(schema.get("schema").asText());
            if (SCHEMAS.size() >= MAX_CACHED_SCHEMAS) {
                SCHEMAS.clear();
            }
            SCHEMAS.put(read + path, found = new Found(own, new ArrayList<>(texts)));
        }
        if (!found.kind().equals(kind)) {
            throw new BadRecord("it is a " + found.kind() + " schema, and the topic is read as " + format);
        }
        return found.texts();
    }

    /** A node may lag behind the one that registered a schema. A task's records are older than its first denial. */
    private JsonNode patiently(String path) {
        while (true) {
            JsonNode found = inContext(path);
            if (found != null) {
                return found;
            }
            if (firstDenial == null) {
                firstDenial = System.nanoTime();
                if (knownId != null && inContext("schemas/ids/" + knownId) == null) {
                    throw client.failure("it denies the id " + knownId + " of " + subject + ". Check this user's rights.");
                }
            }
            if (System.nanoTime() - firstDenial > LAG_NANOS) {
                return null;
            }
            LockSupport.parkNanos(LAG_NANOS / 4);
        }
    }

    /** The subject tells the registry which context the id is of. Some refuse an id that is not the subject's own. */
    private JsonNode inContext(String path) {
        JsonNode found = path.startsWith("schemas/ids/")
                ? client.get(path + "?subject=" + RegistryClient.encoded(subject))
                : null;
        return found == null ? client.get(path) : found;
    }

    private void collectReferences(JsonNode schema, Set<String> texts, int depth) {
        for (JsonNode reference : schema.path("references")) {
            String name = reference.path("subject").asText();
            JsonNode target = client.get("subjects/" + RegistryClient.encoded(name) + "/versions/"
                    + reference.path("version").asInt() + "?deleted=true");
            if (target == null || depth >= Schemas.MAX_DEPTH) {
                throw new BadRecord("its reference to subject " + name + " cannot be resolved");
            }
            collectReferences(target, texts, depth + 1);
            texts.add(target.get("schema").asText());
        }
    }
}
