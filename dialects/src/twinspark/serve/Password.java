package twinspark.serve;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.security.MessageDigest;
import javax.security.sasl.AuthenticationException;
import org.apache.hive.service.auth.PasswdAuthenticationProvider;

/** Lets a JDBC client into `twinspark serve` if it knows the secret that Spark Connect also asks for. */
public final class Password implements PasswdAuthenticationProvider {
    @Override
    public void Authenticate(String user, String password) throws AuthenticationException {
        String secret = System.getenv("SPARK_CONNECT_AUTHENTICATE_TOKEN");
        if (secret == null || !MessageDigest.isEqual(secret.getBytes(UTF_8), password.getBytes(UTF_8))) {
            throw new AuthenticationException("Wrong password.");
        }
    }
}
