import pytest

from twinspark import Settings
from twinspark.config.connections import CassandraConnection, JdbcConnection, KafkaConnection, RegistryConnection
from twinspark.config.masking import mask
from twinspark.errors import SettingsError

pytestmark = pytest.mark.quick


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "twinspark.toml").write_text(text)
        return tmp_path / "twinspark.toml"

    return write


def test_an_option_beats_the_environment_which_beats_the_file(config, monkeypatch):
    file = config('kafka = "file:1"')
    assert Settings(config=file).connection(KafkaConnection).address == "file:1"
    monkeypatch.setenv("TWINSPARK_KAFKA", "environment:1")
    assert Settings(config=file).connection(KafkaConnection).address == "environment:1"
    assert Settings("option:1", config=file).connection(KafkaConnection).address == "option:1"


def test_an_address_variable_is_the_environment_too(monkeypatch):
    monkeypatch.setenv("TWINSPARK_KAFKA_ADDRESS", "environment:1")

    assert Settings().connection(KafkaConnection).address == "environment:1"
    assert Settings("option:1").connection(KafkaConnection).address == "option:1"
    with pytest.raises(SettingsError, match="never mixed"):
        Settings().connection(CassandraConnection)


@pytest.mark.parametrize(
    ("url", "password"),
    [
        ("jdbc:postgresql://db1:5432,db2:5432/sales?user=etl&password={}&ssl=true", "P@ssw0rd"),
        ("jdbc:postgresql://db/sales?password={}&ssl=true", "ab;cd"),
        ("jdbc:sqlserver://db:1433;user=sa;password={};encrypt=true", "P@ss&w0rd"),
    ],
)
def test_no_part_of_a_password_in_a_url_is_shown(url, password):
    assert Settings(jdbc=url.format(password)).connection(JdbcConnection).shown == url.format("***")
    assert mask(f"login with {password} failed") == "login with *** failed"


def test_an_own_kafka_is_never_mixed_with_the_local_stack(servers):
    for kind in (RegistryConnection, CassandraConnection):
        with pytest.raises(SettingsError, match="never mixed"):
            Settings(kafka="elsewhere:9092").connection(kind)
    assert (
        Settings(kafka=servers.addresses["kafka"]).connection(RegistryConnection).address
        == servers.addresses["registry"]
    )


def test_a_database_on_another_machine_meets_the_local_stack_only_by_choice(servers):
    database = "jdbc:postgresql://db.invalid/sales"  # it is never connected to
    with pytest.raises(SettingsError, match="never mixed with your own jdbc") as refusal:
        Settings(jdbc=database).connection(KafkaConnection)

    chosen = Settings(jdbc=database, kafka=str(refusal.value).rpartition("--kafka ")[2])

    assert chosen.connection(RegistryConnection).address == servers.addresses["registry"]
    assert Settings(jdbc="jdbc:mariadb://localhost/db").connection(KafkaConnection).address == chosen.kafka


def test_the_demo_ignores_configured_connections(servers, monkeypatch):
    monkeypatch.setenv("TWINSPARK_KAFKA", "elsewhere:9092")
    monkeypatch.setenv("TWINSPARK_KAFKA_USER", "ada")

    connection = Settings(local_only=True).connection(KafkaConnection)

    assert (connection.address, connection.user) == (servers.addresses["kafka"], None)


def test_a_named_connection_takes_secrets_from_the_environment(config, monkeypatch):
    monkeypatch.setenv("TWINSPARK_WAREHOUSE_JDBC_PASSWORD", "hunter-two")
    monkeypatch.setenv("KEY_PASSWORD", "hunter-three")
    file = config('[connections.warehouse.jdbc]\naddress = "jdbc:x:y"\nproperties.ssl.password = "${env:KEY_PASSWORD}"')

    connection = Settings(config=file).connection(JdbcConnection, "warehouse")

    assert (connection.plain_password, connection.properties) == ("hunter-two", {"ssl.password": "hunter-three"})
    assert "hunter" not in repr(connection) + mask("hunter-two, hunter-three, https://ada:a/hunter4@host")
    assert "hunter" not in mask("jdbc:oracle:thin:ada/hunter5@host jdbc:x://h;password={a;hunter6}")


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("[kafak]", '"kafka"'),
        ('[kafka]\naddress = "x"\npasword = "hunter"', '"password"'),
        ("kafka = ", "line 1|end of document"),
    ],
)
def test_a_mistake_in_the_file_is_named(config, text, hint):
    with pytest.raises(SettingsError, match=hint) as raised:
        Settings(config=config(text)).connection(KafkaConnection)
    assert "hunter" not in str(raised.value)
