package twinspark.files;

import java.io.IOException;
import java.net.URI;
import java.net.URISyntaxException;
import java.nio.file.Files;
import java.nio.file.attribute.PosixFilePermissions;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.ChecksumFs;
import org.apache.hadoop.fs.DelegateToFileSystem;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FsConstants;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;

/**
 * Hadoop's local file system for checkpoints, with the same files on disk.
 *
 * <p>Without its native library, which pyspark lacks, Hadoop starts a chmod or readlink process for each file that it
 * writes or renames. A micro-batch writes dozens.
 */
public final class LocalFiles extends ChecksumFs {
    public LocalFiles(URI uri, Configuration conf) throws IOException, URISyntaxException {
        super(new DelegateToFileSystem(FsConstants.LOCAL_FS_URI, new WithoutProcesses(), conf, "file", false) {
            @Override
            public int getUriDefaultPort() {
                return -1;
            }

            @Override
            public boolean isValidName(String name) {
                return true;
            }
        });
    }

    private static final class WithoutProcesses extends RawLocalFileSystem {
        @Override
        public void setPermission(Path path, FsPermission permission) throws IOException {
            String mode = permission.getUserAction().SYMBOL
                    + permission.getGroupAction().SYMBOL
                    + permission.getOtherAction().SYMBOL;
            Files.setPosixFilePermissions(pathToFile(path).toPath(), PosixFilePermissions.fromString(mode));
        }

        @Override
        public FileStatus getFileLinkStatus(Path path) throws IOException {
            return Files.isSymbolicLink(pathToFile(path).toPath())
                    ? super.getFileLinkStatus(path)
                    : getFileStatus(path);
        }
    }
}
