package twinspark.cassandra;

import com.datastax.oss.driver.api.core.CqlSession;
import com.datastax.spark.connector.cql.CassandraConnectionFactory;
import com.datastax.spark.connector.cql.CassandraConnectorConf;
import java.io.File;
import java.io.IOException;
import java.io.Serializable;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.net.InetSocketAddress;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;
import javax.net.ssl.KeyManager;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;
import scala.Option;

/**
 * The connector's sessions, with the server's name checked. Its own factory turns that check off, and has no setting
 * for it. The connector is called by reflection, as pyspark does not ship it, and so it is not there to compile against.
 */
public final class CheckedSessions implements CassandraConnectionFactory, Serializable {
    private static final long serialVersionUID = 1L;
    private static final String CONNECTOR = "com.datastax.spark.connector.cql.";
    private static final String DRIVER = "com.datastax.oss.driver.api.core.";

    @Override
    public CqlSession createSession(CassandraConnectorConf conf) {
        try {
            Object usual = type(CONNECTOR + "DefaultConnectionFactory$").getField("MODULE$").get(null);
            Object contact = call(conf, "contactInfo");
            // A cloud bundle or a driver's profile brings its own TLS, which checks the name.
            boolean isByAddress = type(CONNECTOR + "IpBasedContactInfo").isInstance(contact);
            if (!isByAddress || !(Boolean) call(call(contact, "cassandraSSLConf"), "enabled")) {
                return (CqlSession) call(usual, "createSession", conf);
            }
            Object empty = call(type(DRIVER + "config.DriverConfigLoader"), "programmaticBuilder");
            Object session = call(CqlSession.class, "builder");
            call(session, "withConfigLoader", call(call(usual, "connectorConfigBuilder", conf, empty), "build"));
            call(session, "withSslEngineFactory", nodes(contact));
            Object listener = type(CONNECTOR + "MultiplexingSchemaListener").getConstructor().newInstance();
            call(session, "withSchemaChangeListener", listener);
            Object login = optional(call(contact, "authConf"), "authProvider");
            if (login != null) {
                call(session, "withAuthProvider", login);
            }
            return (CqlSession) call(session, "build");
        } catch (InvocationTargetException failed) {
            throw failed.getCause() instanceof RuntimeException own ? own : new IllegalStateException(failed.getCause());
        } catch (ReflectiveOperationException | GeneralSecurityException | IOException failure) {
            throw new IllegalStateException("Could not set up TLS to Cassandra: " + failure, failure);
        }
    }

    private static NamedNodes nodes(Object contact)
            throws ReflectiveOperationException, GeneralSecurityException, IOException {
        Object tls = call(contact, "cassandraSSLConf");
        TrustManagerFactory trusted = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        trusted.init(store(tls, "trustStore"));
        KeyManager[] own = null;
        if ((Boolean) call(tls, "clientAuthEnabled")) {
            KeyManagerFactory keys = KeyManagerFactory.getInstance(KeyManagerFactory.getDefaultAlgorithm());
            keys.init(store(tls, "keyStore"), password(tls, "keyStore"));
            own = keys.getKeyManagers();
        }
        SSLContext context = SSLContext.getDefault();
        if (own != null || optional(tls, "trustStorePath") != null) {
            context = SSLContext.getInstance("TLS");
            context.init(own, trusted.getTrustManagers(), null);
        }
        String[] ciphers = items(call(tls, "enabledAlgorithms"), String.class).toArray(String[]::new);
        return new NamedNodes(context, ciphers, items(call(contact, "hosts"), InetSocketAddress.class));
    }

    private static KeyStore store(Object tls, String name)
            throws ReflectiveOperationException, GeneralSecurityException, IOException {
        String path = (String) optional(tls, name + "Path");
        return path == null ? null : KeyStore.getInstance(new File(path), password(tls, name));
    }

    private static char[] password(Object tls, String store) throws ReflectiveOperationException {
        return optional(tls, store + "Password") instanceof String text ? text.toCharArray() : null;
    }

    private static Object optional(Object target, String name) throws ReflectiveOperationException {
        Option<?> value = (Option<?>) call(target, name);
        return value.isEmpty() ? null : value.get();
    }

    private static <T> List<T> items(Object set, Class<T> type) {
        List<T> items = new ArrayList<>();
        for (var each = ((scala.collection.Iterable<?>) set).iterator(); each.hasNext(); ) {
            items.add(type.cast(each.next()));
        }
        return items;
    }

    private static Class<?> type(String name) throws ClassNotFoundException {
        return Class.forName(name, true, CqlSession.class.getClassLoader());
    }

    /** A class as the target calls a static method. */
    private static Object call(Object target, String name, Object... arguments) throws ReflectiveOperationException {
        for (Method method : (target instanceof Class<?> type ? type : target.getClass()).getMethods()) {
            Class<?>[] wanted = method.getParameterTypes();
            if (method.getName().equals(name)
                    && wanted.length == arguments.length
                    && IntStream.range(0, wanted.length).allMatch(i -> wanted[i].isInstance(arguments[i]))) {
                return method.invoke(target, arguments);
            }
        }
        throw new NoSuchMethodException(name);
    }

    // The connector shares a session among equal settings, and the factory is one of them.

    @Override
    public boolean equals(Object other) {
        return other instanceof CheckedSessions;
    }

    @Override
    public int hashCode() {
        return CheckedSessions.class.getName().hashCode();
    }
}
