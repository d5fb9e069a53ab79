package com.datastax.oss.driver.api.core.metadata;

import java.net.SocketAddress;

public interface EndPoint {
    SocketAddress resolve();
}
