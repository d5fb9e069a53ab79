package twinspark.cassandra;

import com.datastax.oss.driver.api.core.metadata.EndPoint;
import com.datastax.oss.driver.api.core.ssl.SslEngineFactory;
import java.net.InetSocketAddress;
import java.util.Comparator;
import java.util.List;
import javax.net.ssl.SNIHostName;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLEngine;
import javax.net.ssl.SSLParameters;

/**
 * TLS to nodes whose certificates have their address, or the name that the user gave for them. A node that the driver
 * finds by itself goes by the first name. Reverse DNS is never asked, as whoever owns an address answers for it.
 */
record NamedNodes(SSLContext context, String[] ciphers, List<InetSocketAddress> given) implements SslEngineFactory {
    @Override
    public SSLEngine newSslEngine(EndPoint endPoint) {
        InetSocketAddress node = (InetSocketAddress) endPoint.resolve();
        String address = node.isUnresolved() ? node.getHostString() : node.getAddress().getHostAddress();
        SSLEngine engine = context.createSSLEngine(address, node.getPort());
        engine.setUseClientMode(true);
        SSLParameters parameters = engine.getSSLParameters();
        parameters.setCipherSuites(ciphers);
        // The JDK looks in the certificate for the server name below, and then for the address above.
        parameters.setEndpointIdentificationAlgorithm("HTTPS");
        given.stream()
                .filter(host -> !host.getHostString().matches("[\\d.]+|.*:.*"))
                .min(Comparator.comparing(host -> !host.equals(node)))
                .map(host -> new SNIHostName(host.getHostString().replaceFirst("\\.$", "")))
                .ifPresent(name -> parameters.setServerNames(List.of(name)));
        engine.setSSLParameters(parameters);
        return engine;
    }

    @Override
    public void close() {}
}
