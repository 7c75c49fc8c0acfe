<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>polaris-agent.tests</groupId>
  <artifactId>peer</artifactId>
  <version>1</version>

  <properties>
    <maven.compiler.release>17</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <peer.output>${project.basedir}/../../../target/peers/java</peer.output>
    <sdk.version>2.1.1.0</sdk.version>
    <gson.version>2.11.0</gson.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>com.google.code.gson</groupId>
      <artifactId>gson</artifactId>
      <version>${gson.version}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>

  <build>
    <directory>${peer.output}</directory>
    <plugins>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.13.0</version>
        <configuration>
          <compilerArgs>
            <arg>-classpath</arg>
            <arg>${peer.output}/lib/polaris-all-${sdk.version}.jar:${peer.output}/lib/gson-${gson.version}.jar</arg>
          </compilerArgs>
        </configuration>
      </plugin>
      <!-- The SDK's parent POM cannot be resolved, so its jar, which bundles what it needs, is
           copied rather than depended on. Later versions of this plugin read the POM too. -->
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>2.8</version>
        <executions>
          <execution>
            <phase>process-resources</phase>
            <goals>
              <goal>copy</goal>
              <goal>copy-dependencies</goal>
            </goals>
            <configuration>
              <outputDirectory>${peer.output}/lib</outputDirectory>
              <artifactItems>
                <artifactItem>
                  <groupId>com.tencent.polaris</groupId>
                  <artifactId>polaris-all</artifactId>
                  <version>${sdk.version}</version>
                </artifactItem>
              </artifactItems>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
