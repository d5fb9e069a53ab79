from twinspark.connectors.files.folder import Folder


def test_a_folder_takes_over_files_that_hadoop_wrote_with_checksums(spark, tmp_path):
    root = tmp_path / "a [b] 100%"
    hadoop = spark._jvm.org.apache.hadoop.fs
    files = hadoop.FileSystem.getLocal(spark._jsc.hadoopConfiguration())
    for name in ("kept", "rewritten", "renamed", "deleted", "spark/commits/0"):
        stream = files.create(hadoop.Path(f"file:{root}/{name}"), True)
        stream.write(f"öld {name}".encode())
        stream.close()
    folder = Folder(spark, f"file:{root}").qualified()

    folder.write("rewritten", "new")
    folder.rename("renamed", "_moved")
    folder.delete("deleted")

    assert folder.url == f"file:{root}"
    assert folder.names() == ["_moved", "kept", "rewritten", "spark"]
    assert [folder.read(name) for name in ("kept", "rewritten", "_moved", "deleted")] == [
        "öld kept",
        "new",
        "öld renamed",
        None,
    ]
    assert [each.name for each in root.glob(".*.crc")] == [".kept.crc"]
    assert (folder.exists("spark"), folder.names("spark/commits")) == (True, ["0"])
    folder.delete("spark")
    assert (folder.exists("spark"), folder.names("spark/commits")) == (False, [])
