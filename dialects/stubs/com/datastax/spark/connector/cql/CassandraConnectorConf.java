package com.datastax.spark.connector.cql;

public class CassandraConnectorConf {}
