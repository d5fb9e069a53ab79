package com.datastax.oss.driver.api.core.ssl;

import com.datastax.oss.driver.api.core.metadata.EndPoint;
import javax.net.ssl.SSLEngine;

public interface SslEngineFactory {
    SSLEngine newSslEngine(EndPoint node);

    void close();
}
