<?xml version="1.0" encoding="UTF-8"?>
<beans xmlns="http://www.springframework.org/schema/beans"
       xmlns:p="http://www.springframework.org/schema/p">
  <bean id="stock" class="com.example.Stock"/>

  <bean id="invoices" class="org.springframework.scheduling.quartz.JobDetailFactoryBean"
        p:group="billing" p:jobClass="com.example.SendInvoices" p:requestsRecovery="true">
    <property name="description" value="Send the café's invoices"/>
    <property name="jobDataAsMap">
      <map>
        <entry key="region" value="${region}"/>
        <entry key="copies"><list><value>a</value><value>b</value></list></entry>
        <entry key="stock" value-ref="stock"/>
      </map>
    </property>
  </bean>

  <bean id="nightly" class="org.springframework.scheduling.quartz.CronTriggerFactoryBean"
        p:group="billing" p:jobDetail-ref="invoices" p:cronExpression="${nightly.cron}"
        p:timeZone="${zone:Asia/Tokyo}" p:misfireInstructionName="MISFIRE_INSTRUCTION_DO_NOTHING"/>

  <bean class="org.springframework.scheduling.quartz.SchedulerFactoryBean">
    <property name="triggers">
      <list>
        <ref bean="nightly"/>
        <bean class="org.springframework.scheduling.quartz.SimpleTriggerBean">
          <property name="jobDetail">
            <bean class="org.springframework.scheduling.quartz.MethodInvokingJobDetailFactoryBean">
              <property name="targetObject"><ref local="stock"/></property>
              <property name="targetMethod"><value>count</value></property>
              <property name="concurrent" value="false"/>
            </bean>
          </property>
          <property name="startTime" value="2040-01-01T00:00:00Z"/>
          <property name="repeatInterval" value="60000"/>
        </bean>
      </list>
    </property>
  </bean>
</beans>
