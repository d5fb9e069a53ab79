package twinspark.files;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.charset.Charset;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.StandardCopyOption;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.hadoop.fs.ChecksumFileSystem;
import org.apache.hadoop.fs.EtagSource;
import org.apache.hadoop.fs.FileContext;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.fs.Options;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.spark.sql.SQLContext;
import org.apache.spark.sql.sources.BaseRelation;
import org.apache.spark.sql.sources.RelationProvider;
import twinspark.codec.Failure;

/** Hadoop's file systems, for connectors/files/folder.py. The request and the answer are JSON. */
public final class FileOperation implements RelationProvider {
    private static final ObjectMapper JSON = new ObjectMapper();

    @Override
    public BaseRelation createRelation(SQLContext context, scala.collection.immutable.Map<String, String> options) {
        Path path = new Path(options.apply("place"));
        try {
            FileSystem files =
                    path.getFileSystem(context.sparkSession().sessionState().newHadoopConf());
            // A checksum is a file of its own, and two files cannot be replaced at once.
            files = files instanceof ChecksumFileSystem checked ? checked.getRawFileSystem() : files;
            Object answer = run(files, files.makeQualified(path), JSON.readTree(options.apply("request")));
            return new Answer(context, JSON.writeValueAsString(answer));
        } catch (IOException refusal) {
            throw new Failure("ServerError", "cannot use " + path + ": " + refusal.getMessage());
        }
    }

    private static Object run(FileSystem files, Path path, JsonNode request) throws IOException {
        return switch (request.get("do").asText()) {
            case "list" -> {
                Map<String, FileStatus> found = new TreeMap<>();
                FileStatus[] matches = files.globStatus(path);
                for (FileStatus match : matches == null ? new FileStatus[0] : matches) {
                    if (!isHiddenMatch(match.getPath(), path)) {
                        list(files, match, found);
                    }
                }
                boolean looksAbove = request.get("looks_above").asBoolean() && !found.isEmpty();
                List<String> above = looksAbove ? logsAbove(files, matches[0].getPath()) : List.of();
                Map<String, Long> times = new TreeMap<>();
                found.forEach((name, status) -> times.put(name, status.getModificationTime()));
                List<String> empty = times.keySet().stream()
                        .filter(name -> found.get(name).isFile() && found.get(name).getLen() == 0)
                        .toList();
                Map<String, String> versions = new TreeMap<>();
                if (request.get("with_versions").asBoolean()) {
                    for (Map.Entry<String, FileStatus> file : found.entrySet()) {
                        versions.put(file.getKey(), versionOf(files, file.getValue()));
                    }
                }
                yield Map.of(
                        "root", path.toString(), "files", times, "empty", empty, "above", above, "versions", versions);
            }
            case "qualify" -> path.toString();
            case "exists" -> files.exists(path);
            case "names" -> {
                try {
                    yield Arrays.stream(files.listStatus(path))
                            .map(child -> child.getPath().getName())
                            .filter(name -> !(name.startsWith(".") && name.endsWith(".crc")))
                            .toList();
                } catch (FileNotFoundException missing) {
                    yield List.of();
                }
            }
            case "read" -> {
                try (InputStream text = files.open(path)) {
                    yield new String(text.readAllBytes(), StandardCharsets.UTF_8);
                } catch (FileNotFoundException missing) {
                    yield null;
                }
            }
            case "write" -> {
                Path partial = new Path(path.getParent(), "." + path.getName() + ".partial");
                try (OutputStream text = files.create(partial, true)) {
                    text.write(request.get("text").asText().getBytes(StandardCharsets.UTF_8));
                }
                replace(files, partial, path);
                yield null;
            }
            case "delete" -> {
                deleteChecksum(files, path);
                yield files.delete(path, true);
            }
            default -> {
                move(files, request);
                yield null;
            }
        };
    }

    /** A copy may keep its original's time, and an object store's times are in seconds. */
    private static String versionOf(FileSystem files, FileStatus status) throws IOException {
        Object mark = status instanceof EtagSource tagged ? tagged.getEtag() : "";
        if (files instanceof RawLocalFileSystem local) {
            mark = Files.getAttribute(local.pathToFile(status.getPath()).toPath(), "unix:ctime");
        }
        return status.getLen() + " " + status.getModificationTime() + " " + mark;
    }

    /** A hidden folder is named, with a slash at its end, but not looked into. */
    private static void list(FileSystem files, FileStatus status, Map<String, FileStatus> found) throws IOException {
        if (status.isFile()) {
            found.put(status.getPath().toString(), status);
            return;
        }
        for (FileStatus child : files.listStatus(status.getPath())) {
            String name = child.getPath().getName();
            if (!isHidden(name)) {
                list(files, child, found);
            } else if (child.isDirectory()) {
                found.put(child.getPath() + "/", child);
            }
        }
    }

    private static boolean isHidden(String name) {
        return name.startsWith(".") || (name.startsWith("_") && !name.contains("="));
    }

    /** Whether a wildcard has matched a hidden name. One that the user spelled out is meant. */
    private static boolean isHiddenMatch(Path match, Path glob) {
        return match != null
                && glob != null
                && ((isHidden(match.getName()) && !match.getName().equals(glob.getName()))
                        || isHiddenMatch(match.getParent(), glob.getParent()));
    }

    private static List<String> logsAbove(FileSystem files, Path path) {
        List<String> found = new ArrayList<>();
        try {
            for (Path above = path.getParent(); above != null; above = above.getParent()) {
                for (String log : List.of("_delta_log", ".hoodie", "_spark_metadata")) {
                    if (files.exists(new Path(above, log))) {
                        found.add(log);
                    }
                }
            }
        } catch (IOException forbidden) {
            // A user's rights may end at the folder.
        }
        return found;
    }

    private static void move(FileSystem files, JsonNode request) throws IOException {
        Charset names = Charset.forName(System.getProperty("sun.jnu.encoding", "UTF-8"));
        for (JsonNode move : request.get("moves")) {
            String target = move.get("to").asText();
            if (files instanceof RawLocalFileSystem && !names.newEncoder().canEncode(target)) {
                throw new IOException("Java's locale cannot spell " + target + ". Set LC_ALL=C.UTF-8.");
            }
        }
        for (JsonNode move : request.get("moves")) {
            Path target = new Path(move.get("to").asText());
            if (move.get("is_new").asBoolean() && files.exists(target)) {
                throw new IOException(target + " has appeared meanwhile, or differs from another only in case.");
            }
            files.mkdirs(target.getParent());
            replace(files, new Path(move.get("from").asText()), target);
        }
    }

    /** One that outlived its file would make Hadoop's other readers refuse the next file of that name. */
    private static void deleteChecksum(FileSystem files, Path path) throws IOException {
        if (files instanceof RawLocalFileSystem local && !path.isRoot()) {
            new File(local.pathToFile(path).getParentFile(), "." + path.getName() + ".crc").delete();
        }
    }

    /** A reader finds the old file or the new, and never both or neither. */
    private static void replace(FileSystem files, Path source, Path target) throws IOException {
        if (files instanceof RawLocalFileSystem local) {
            deleteChecksum(files, source);
            deleteChecksum(files, target);
            Files.move(
                    local.pathToFile(source).toPath(), local.pathToFile(target).toPath(), StandardCopyOption.ATOMIC_MOVE);
        } else if (files.getUri().getScheme().matches("s3.?|gs")) { // an upload is atomic, and a rename is not
            FileUtil.copy(files, source, files, target, true, true, files.getConf());
        } else {
            FileContext.getFileContext(files.getUri(), files.getConf()).rename(source, target, Options.Rename.OVERWRITE);
        }
    }
}
