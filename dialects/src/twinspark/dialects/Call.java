package twinspark.dialects;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;

/** A call from Spark to a JDBC object, caught on its way to the driver. */
record Call(Object target, Method method, Object[] arguments) {
    interface Handler {
        Object handle(Call call) throws Throwable;
    }

    static <T> T intercept(Class<T> type, Object target, Handler handler) {
        return type.cast(Proxy.newProxyInstance(
                Call.class.getClassLoader(),
                new Class<?>[] {type},
                (proxy, method, arguments) -> handler.handle(new Call(target, method, arguments))));
    }

    String name() {
        return method.getName();
    }

    /** The column or parameter that a getter or setter is about. Spark never asks by name. */
    int index() {
        return (Integer) arguments[0];
    }

    Object proceed() throws Throwable {
        try {
            return method.invoke(target, arguments);
        } catch (InvocationTargetException wrapper) {
            throw wrapper.getCause();
        }
    }
}
