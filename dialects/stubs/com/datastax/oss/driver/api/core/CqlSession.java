package com.datastax.oss.driver.api.core;

public interface CqlSession {}
